-- Tests, queues and marks URLs in one step. Run twice, it finds them all seen, and changes nothing.
--
-- No key is marked until every new URL is queued. So if a command fails, the worst is a URL that is fetched twice.
--
-- ARGV[2] has 32 bytes for each URL: its key, the numbers of its host and of its kind in the request, its depth and
-- its flags. The entries follow. Answers with a digit for each URL, 1 if it was new.

check_partition()
local contains, mark, save_filter = open_filter(request.job)
local ARGV, blob = ARGV, ARGV[2]
local SECURE, HAS_QUERY, GOES_FIRST = 1, 2, 4

-- Where the new keys are in `blob`, what each host gains by its number, and how many URLs of each kind are new.
local new_keys, gains, kinds = {}, {}, {}

local function add_to_host(number, depth, flags, entry)
    local gain = gains[number]
    if not gain then
        local name = request.hosts[number]
        local host = load_host(name)
        check_host(name, host)
        gain = { name = name, host = host, before = host[PENDING], push = { 'RPUSH', queue_of(name) }, hops = {} }
        gains[number] = gain
    end
    local host = gain.host
    if flags >= GOES_FIRST then
        gain.hops[FIRST_HOP + host[ADMITTED]] = entry
    else
        gain.push[#gain.push + 1] = entry
    end
    host[ADMITTED], host[PENDING] = host[ADMITTED] + 1, host[PENDING] + 1
    host[flags % 2 == SECURE and HTTPS or HTTP] = 1
    if flags % GOES_FIRST >= HAS_QUERY then
        host[WITH_QUERY] = host[WITH_QUERY] + 1
    end
    if depth > host[DEEPEST] then
        host[DEEPEST] = depth
    end
end

local function queue_all()
    for _, gain in pairs(gains) do
        local name, host = gain.name, gain.host
        wake_if_idle(name, host, gain.before)
        if #gain.push > 2 then
            raw_call(unpack(gain.push))
            host[PUSHED] = host[PUSHED] + #gain.push - 2
        end
        for id, entry in pairs(gain.hops) do
            call('HSET', loose_of(name), id, '0 ' .. entry)
        end
        save_host(name, host)
    end
    for kind, urls in pairs(kinds) do
        count(request.kinds[kind], urls)
    end
end

local function mark_all()
    for _, at in ipairs(new_keys) do
        mark(blob, at)
    end
end

local answers, is_in_batch = {}, {}
for index = 1, #ARGV - 2 do
    local at = 32 * index - 31
    local key = string.sub(blob, at, at + 15)
    if is_in_batch[key] or contains(blob, at) then
        answers[index] = '0'
    else
        local number, kind, depth, flags = struct.unpack('<I2BI4B', blob, at + 24)
        add_to_host(number, depth, flags, ARGV[index + 2])
        is_in_batch[key], new_keys[#new_keys + 1] = true, at
        kinds[kind], answers[index] = (kinds[kind] or 0) + 1, '1'
    end
end

if request.seeds > tonumber(call('HGET', home, 'seeds') or 0) then
    call('HSET', home, 'seeds', request.seeds)
end
if new_keys[1] then
    saving(queue_all, save_partition)
    saving(mark_all, save_filter)
end
return table.concat(answers)
