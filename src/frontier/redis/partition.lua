-- A job's partition: its hosts, their queues, and who holds them. This follows bloom.lua in every script of a job.
-- ARGV[1] is the request, as JSON. Times are milliseconds on the server's clock.

local request = cjson.decode(ARGV[1])
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Each host's record, by name.
local HOSTS = home .. ':hosts'
-- The hosts that have URLs and no owner, by the time from which they may be asked.
local READY = home .. ':ready'
-- The other hosts that have URLs, by their owner: a worker, or PARKED.
local OWNERS = home .. ':owners'
local PARKED = 0
-- The workers, by the end of their lease.
local WORKERS = home .. ':workers'
-- The URLs that are due later, by that time. Each is a serial number, its band, its host and its entry.
local CALENDAR = home .. ':calendar'

-- A host's record is a row of doubles. wire.rs says what they mean. The first ten are its facts, of which the first
-- seven are sums. It is stored without those from IN_CALENDAR on while they are all zero.
local ADMITTED, PENDING, LAST_SUM, LAST_FACT = 1, 3, 7, 10
local ALLOWED_AT, DELAY, CRAWL_DELAY, SLOWED_DELAY, IN_CALENDAR, RECORD_LENGTH = 13, 14, 15, 16, 18, 24
local SHORT_RECORD, LONG_RECORD = '<' .. string.rep('d', IN_CALENDAR - 1), '<' .. string.rep('d', RECORD_LENGTH)

-- Bands have the numbers of wire.rs, and the first is the normal one. These are the places in a record of how many
-- entries have entered a band, and have left it.
local BANDS, PUSHED, POPPED = 4, { 11, 19, 21, 23 }, { 12, 20, 22, 24 }

-- An entry's id is its place among all that were ever pushed to its band, after the band's first id.
local ID_RANGE = 2 ^ 40
local FIRST_ID = { 0, 2 * ID_RANGE, 3 * ID_RANGE, 4 * ID_RANGE }
-- The ids of the URLs that were admitted at the front.
local FIRST_FRONT_ID = ID_RANGE
local BAND_OF_RANGE = { 1, false, 2, 3, 4 }

local function list_of(name, band)
    return home .. (band == 1 and ':queue:' or ':queue' .. band .. ':') .. name
end

-- The pending URLs that are in no band, by id, each after the time when it is due.
local function front_of(name)
    return home .. ':loose:' .. name
end

local function load_host(name)
    local packed, host = call('HGET', HOSTS, name), {}
    if packed then
        host = { struct.unpack(#packed == 8 * RECORD_LENGTH and LONG_RECORD or SHORT_RECORD, packed) }
        host[#host] = nil
    end
    for index = #host + 1, RECORD_LENGTH do
        host[index] = 0
    end
    return host
end

local function save_host(name, host)
    local is_long = math.max(unpack(host, IN_CALENDAR)) > 0
    call('HSET', HOSTS, name, struct.pack(is_long and LONG_RECORD or SHORT_RECORD, unpack(host)))
end

local function add_facts(host, change, times)
    for index = 1, LAST_SUM do
        host[index] = host[index] + change[index] * times
    end
    for index = LAST_SUM + 1, LAST_FACT do
        host[index] = math.max(host[index], change[index])
    end
end

local function length_of(host, band)
    return host[PUSHED[band]] - host[POPPED[band]]
end

local function length_of_front(host)
    local length = host[PENDING]
    for band = 1, BANDS do
        length = length - length_of(host, band)
    end
    return length
end

local function check_host(name, host)
    for band = 1, BANDS do
        if band == 1 or host[PUSHED[band]] > 0 then
            need(call('LLEN', list_of(name, band)) == length_of(host, band), list_of(name, band))
        end
    end
    need(call('HLEN', front_of(name)) == length_of_front(host), front_of(name))
end

-- Redis does not tell an empty collection from a lost one, so their sizes are kept.
local SIZED = { { 'HLEN', HOSTS }, { 'ZCARD', READY }, { 'ZCARD', OWNERS }, { 'ZCARD', CALENDAR } }
local wakings = 0

local function check_partition()
    local stored = call('HMGET', home, 'id', 'size:1', 'size:2', 'size:3', 'size:4')
    need(stored[1] == request.job, home)
    for index, sized in ipairs(SIZED) do
        need(call(sized[1], sized[2]) == tonumber(stored[index + 1] or 0), sized[2])
    end
end

local function save_partition()
    for index, sized in ipairs(SIZED) do
        call('HSET', home, 'size:' .. index, call(sized[1], sized[2]))
    end
    call('HINCRBY', home, 'wakings', wakings)
    wakings = 0
end

local function make_ready(name, host, least)
    wakings = wakings + call('ZADD', READY, 'NX', math.max(host[ALLOWED_AT], least), name)
end

-- For a host that is about to gain URLs, and has had `pending_before`.
local function wake_if_idle(name, host, pending_before)
    if pending_before == 0 and not call('ZSCORE', OWNERS, name) then
        make_ready(name, host, now)
    end
end

local function push(name, host, band, entries)
    raw_call('RPUSH', list_of(name, band), unpack(entries))
    host[PUSHED[band]] = host[PUSHED[band]] + #entries
end

-- For a URL that PENDING counts. From here on IN_CALENDAR does.
local function put_in_calendar(name, host, band, entry, wait)
    local serial = call('HINCRBY', home, 'serial', 1)
    call('ZADD', CALENDAR, now + wait, format('%014.0f %d ', serial, band) .. name .. ' ' .. entry)
    host[PENDING], host[IN_CALENDAR] = host[PENDING] - 1, host[IN_CALENDAR] + 1
end

-- The other waiting lists. wire.rs has the fields of a row. The known pages of a group are a sorted set, by the time of
-- their last visit, and this hash has the size of each group that has any. The URLs of an ending are a hash.
local GROUPS = home .. ':groups'

local function key_of(row)
    return row.group and home .. ':known:' .. row.group or home .. ':' .. row.ending
end

local function resize_group(group, change)
    if call('HINCRBY', GROUPS, group, change) == 0 then
        call('HDEL', GROUPS, group)
    end
end

local function is_listed(row)
    return call(row.group and 'ZSCORE' or 'HGET', key_of(row), row.name)
end

local function put_on_list(row)
    if row.group then
        resize_group(row.group, call('ZADD', key_of(row), row.time, row.name))
    else
        call('HSET', key_of(row), row.name, row.item)
    end
end

local function take_off_list(row)
    if row.group then
        resize_group(row.group, -call('ZREM', key_of(row), row.name))
    else
        call('HDEL', key_of(row), row.name)
    end
end

local function count(changes, times)
    for _, change in ipairs(changes) do
        call('HINCRBY', home, 'count:' .. change[1], change[2] * times)
    end
end

-- cjson would write an empty list as an object.
local function some(list)
    return list[1] and list or nil
end

-- A host's record and some entries, as `wanted` says: `most` of each band from its place `from` on, and `all_front`.
local function read_host(name, host, wanted)
    local bands = {}
    for band = 1, BANDS do
        local first, most = math.max(wanted.from[band], host[POPPED[band]]), wanted.most[band]
        if most > 0 and first < host[PUSHED[band]] then
            local skipped = first - host[POPPED[band]]
            local entries = call('LRANGE', list_of(name, band), skipped, skipped + most - 1)
            bands[#bands + 1] = { band = band, first = first, entries = entries }
        end
    end
    local answer = { name = name, record = host, bands = some(bands) }
    if wanted.all_front and length_of_front(host) > 0 then
        answer.front = call('HGETALL', front_of(name))
    end
    return answer
end
