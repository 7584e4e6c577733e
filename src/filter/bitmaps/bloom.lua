-- One shard of a scalable Bloom filter, or of an exact set. This starts every script that uses one.
--
-- KEYS[1] is the shard's hash. Its other keys have that name and an ending, and so the same hash tag.

local call, home = redis.call, KEYS[1]

-- The client looks for this word.
local function need(is_whole, key)
    if not is_whole then
        error('MISSING ' .. key .. ' ')
    end
end

-- Gives `contains`, `insert` and `save`. A key is 24 bytes of `blob` from `at`: its fingerprint, and a hash of that.
local function open_filter(id)
    local stored_id, plan, held = unpack(call('HMGET', home, 'id', 'layers', 'held'))
    need(stored_id == id, home)
    held = tonumber(held)
    local function save()
        call('HSET', home, 'held', held)
    end

    if plan == '' then
        local set = home .. ':seen'
        need(call('SCARD', set) == held, set)
        local function insert(blob, at)
            local added = call('SADD', set, string.sub(blob, at, at + 15))
            held = held + added
            return added == 1
        end
        return nil, insert, save
    end

    local layers, newest, setting = {}, nil, nil
    local function next_layer()
        local bits, hashes, limit = struct.unpack('<ddd', plan, 24 * #layers + 1)
        newest = { key = home .. ':bits:' .. #layers, bits = bits, hashes = hashes, limit = limit }
        layers[#layers + 1] = newest
        setting = { 'BITFIELD', newest.key }
        for at = 3, 4 * hashes, 4 do
            setting[at], setting[at + 1], setting[at + 2], setting[at + 3] = 'SET', 'u1', 0, '1'
        end
    end
    repeat
        next_layer()
        need(call('STRLEN', newest.key) * 8 == newest.bits, newest.key)
    until held <= newest.limit

    -- The bits of a key lie on a cubic curve. With a line, two keys in a small layer would too often share all.
    local function is_in(count, h1, h2, h3, h4)
        for index = count, 1, -1 do
            local layer = layers[index]
            local key, m, left = layer.key, layer.bits, layer.hashes
            local a, b, c, d = h1 % m, h2 % m, h3 % m, h4 % m
            while call('GETBIT', key, a) == 1 do
                left = left - 1
                if left == 0 then
                    return true
                end
                a, b, c = (a + b) % m, (b + c) % m, (c + d) % m
            end
        end
        return false
    end

    local function contains(blob, at)
        return is_in(#layers, struct.unpack('<I6I6I6I6', blob, at))
    end

    local function insert(blob, at)
        local a, b, c, d = struct.unpack('<I6I6I6I6', blob, at)
        if held < newest.limit then
            if is_in(#layers - 1, a, b, c, d) then
                return false
            end
        elseif is_in(#layers, a, b, c, d) then
            return false
        else
            next_layer()
            call('SETBIT', newest.key, newest.bits - 1, 0)
        end
        local m, setting = newest.bits, setting
        a, b, c, d = a % m, b % m, c % m, d % m
        for offset = 5, #setting, 4 do
            setting[offset] = a
            a, b, c = (a + b) % m, (b + c) % m, (c + d) % m
        end
        local old = call(unpack(setting))
        for index = 1, #old do
            if old[index] == 0 then
                held = held + 1
                return true
            end
        end
        return false
    end

    return contains, insert, save
end
