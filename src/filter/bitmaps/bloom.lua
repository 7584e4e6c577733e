-- One shard of a scalable Bloom filter, or of an exact set. This starts every script that uses one.
--
-- KEYS[1] is the shard's hash. Its other keys have that name and an ending, and so the same hash tag.

local home, raw_call, format = KEYS[1], redis.call, string.format

-- Early Redis 7.2 would pass the number 100000000 on as 1e+8, which is no integer. So round numbers go as text. The
-- offsets of bits always do, since '%d' is quicker than the way in which Redis writes a number.
local function integer(number)
    return number % 1e6 == 0 and format('%.0f', number) or number
end

local function call(...)
    local arguments = { ... }
    for index, argument in ipairs(arguments) do
        if type(argument) == 'number' then
            arguments[index] = integer(argument)
        end
    end
    return raw_call(unpack(arguments))
end

-- The client looks for this word.
local function need(is_whole, key)
    if not is_whole then
        error('MISSING ' .. key .. ' ')
    end
end

-- Redis does not roll back a script that fails. This runs `work`, and then `save` whether or not it has failed.
local function saving(work, save)
    local has_worked, failure = pcall(work)
    save()
    if not has_worked then
        error(failure, 0)
    end
end

-- Gives `contains`, `mark` and `save`. A key is 24 bytes of `blob` from `at`: its fingerprint, and a hash of that.
-- `mark` is for a key that `contains` has denied.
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
        local function contains(blob, at)
            return raw_call('SISMEMBER', set, string.sub(blob, at, at + 15)) == 1
        end
        local function mark(blob, at)
            held = held + raw_call('SADD', set, string.sub(blob, at, at + 15))
        end
        return contains, mark, save
    end

    local layers, newest, setting = {}, nil, nil
    local function next_layer()
        local bits, hashes, limit = struct.unpack('<ddd', plan, 24 * #layers + 1)
        newest = { key = home .. ':bits:' .. #layers, bits = bits, hashes = hashes, limit = limit }
        layers[#layers + 1] = newest
        setting = { 'BITFIELD', newest.key }
        for at = 3, 4 * hashes, 4 do
            setting[at], setting[at + 1], setting[at + 2], setting[at + 3] = 'SET', 'u1', '0', '1'
        end
    end
    repeat
        next_layer()
        need(call('STRLEN', newest.key) * 8 == newest.bits, newest.key)
    until held <= newest.limit

    -- The bits of a key lie on a cubic curve. With a line, two keys in a small layer would too often share all.
    local function contains(blob, at)
        local h1, h2, h3, h4 = struct.unpack('<I6I6I6I6', blob, at)
        for index = #layers, 1, -1 do
            local layer = layers[index]
            local key, m, left = layer.key, layer.bits, layer.hashes
            local a, b, c, d = h1 % m, h2 % m, h3 % m, h4 % m
            while raw_call('GETBIT', key, format('%d', a)) == 1 do
                left = left - 1
                if left == 0 then
                    return true
                end
                a, b, c = (a + b) % m, (b + c) % m, (c + d) % m
            end
        end
        return false
    end

    local function mark(blob, at)
        if held >= newest.limit then
            next_layer()
            call('SETBIT', newest.key, newest.bits - 1, 0)
        end
        local m, setting = newest.bits, setting
        local a, b, c, d = struct.unpack('<I6I6I6I6', blob, at)
        a, b, c, d = a % m, b % m, c % m, d % m
        for offset = 5, #setting, 4 do
            setting[offset] = format('%d', a)
            a, b, c = (a + b) % m, (b + c) % m, (c + d) % m
        end
        raw_call(unpack(setting))
        held = held + 1
    end

    return contains, mark, save
end
