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

-- A host's record is a row of doubles. wire.rs says what they mean.
local ADMITTED, WITH_QUERY, PENDING, FINISHED, DEAD, CHECKED, DUPLICATE, DEEPEST, HTTP, HTTPS = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
local PUSHED, POPPED, ALLOWED_AT, DELAY, CRAWL_DELAY, FAILURES, FAILED_PROBES = 11, 12, 13, 14, 15, 16, 17
local RECORD = '<ddddddddddddddddd'

-- A queued URL's id is its place among all that were ever pushed. Those of hops start here.
local FIRST_HOP = 2 ^ 40

local function queue_of(name)
    return home .. ':queue:' .. name
end

-- The pending URLs that have left the queue's order, by id, each after the time when it is due.
local function loose_of(name)
    return home .. ':loose:' .. name
end

local function load_host(name)
    local packed = call('HGET', HOSTS, name)
    if not packed then
        return { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }
    end
    local host = { struct.unpack(RECORD, packed) }
    host[#host] = nil
    return host
end

local function save_host(name, host)
    call('HSET', HOSTS, name, struct.pack(RECORD, unpack(host)))
end

local function check_host(name, host)
    local queued = host[PUSHED] - host[POPPED]
    need(call('LLEN', queue_of(name)) == queued, queue_of(name))
    need(call('HLEN', loose_of(name)) == host[PENDING] - queued, loose_of(name))
end

-- Redis does not tell an empty collection from a lost one, so their sizes are kept.
local SIZED = { { 'HLEN', HOSTS }, { 'ZCARD', READY }, { 'ZCARD', OWNERS } }
local wakings = 0

local function check_partition()
    local stored = call('HMGET', home, 'id', 'size:1', 'size:2', 'size:3')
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

-- For a host that is about to gain URLs, and has had `before`.
local function wake_if_idle(name, host, before)
    if before == 0 and not call('ZSCORE', OWNERS, name) then
        make_ready(name, host, now)
    end
end

local function count(changes, times)
    for _, change in ipairs(changes) do
        call('HINCRBY', home, 'count:' .. change[1], change[2] * times)
    end
end

-- Up to `most` entries of a host's queue from the id `from` on, and with `all_loose` its loose ones.
local function read_host(name, host, from, most, all_loose)
    local first = math.max(from, host[POPPED])
    local answer = { name = name, record = host, first = first }
    if most > 0 and first < host[PUSHED] then
        local skipped = first - host[POPPED]
        answer.queued = call('LRANGE', queue_of(name), skipped, skipped + most - 1)
    end
    if all_loose and host[PENDING] > host[PUSHED] - host[POPPED] then
        answer.loose = call('HGETALL', loose_of(name))
    end
    return answer
end

-- cjson would write an empty list as an object.
local function some(list)
    return list[1] and list or nil
end
