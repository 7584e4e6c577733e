-- Tests, queues and marks URLs in one step. Run twice, it finds them all seen, and changes nothing.
--
-- No key is marked until every new URL is queued. So if a command fails, the worst is a URL that is fetched twice.
--
-- ARGV[2] has 32 bytes for each URL: its key, the numbers of its host and of its kind in the request, and its depth.
-- The entries follow. Answers with a digit for each URL, 1 if it was new.

check_partition()
local contains, mark, save_filter = open_filter(request.job)
local ARGV, blob = ARGV, ARGV[2]
local DEEPEST = 8

-- Where the new keys are in `blob`, and what each host gains, by its number.
local new_keys, gains = {}, {}

local function add_to_host(index, number, kind, depth)
    local gain = gains[number]
    if not gain then
        local name = request.hosts[number]
        gain = { name = name, host = load_host(name), kinds = {}, bands = {}, front = {}, later = {} }
        check_host(name, gain.host)
        gains[number] = gain
    end
    gain.kinds[kind] = (gain.kinds[kind] or 0) + 1
    if depth > gain.host[DEEPEST] then
        gain.host[DEEPEST] = depth
    end
    local entry, how = ARGV[index + 2], request.kinds[kind]
    if how.wait == 'in_band' then
        local entries = gain.bands[how.band] or {}
        entries[#entries + 1], gain.bands[how.band] = entry, entries
    elseif how.wait == 'at_front' then
        gain.front[#gain.front + 1] = entry
    else
        gain.later[#gain.later + 1] = { band = how.band, entry = entry, wait = request.waits[index] }
    end
end

local function queue_all()
    local urls_of_kind = {}
    for _, gain in pairs(gains) do
        local name, host = gain.name, gain.host
        if gain.front[1] or next(gain.bands) then
            wake_if_idle(name, host, host[PENDING])
        end
        for band, entries in pairs(gain.bands) do
            push(name, host, band, entries)
        end
        for place, entry in ipairs(gain.front) do
            call('HSET', front_of(name), FIRST_FRONT_ID + host[ADMITTED] + place - 1, '0 ' .. entry)
        end
        for _, url in ipairs(gain.later) do
            put_in_calendar(name, host, url.band, url.entry, url.wait)
        end
        for kind, urls in pairs(gain.kinds) do
            add_facts(host, request.kinds[kind].facts, urls)
            urls_of_kind[kind] = (urls_of_kind[kind] or 0) + urls
        end
        save_host(name, host)
    end
    for kind, urls in pairs(urls_of_kind) do
        count(request.kinds[kind].counts, urls)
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
        add_to_host(index, struct.unpack('<I2I2I4', blob, at + 24))
        is_in_batch[key], new_keys[#new_keys + 1], answers[index] = true, at, '1'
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
