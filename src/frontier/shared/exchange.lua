-- A worker's turn with a partition: it renews its lease, acknowledges URLs, and reads, gives up and takes hosts.
-- wire.rs has the request and the answer. Turns are numbered, so one that comes twice changes things once.

-- The hosts that a worker needs, and that another holds.
local ASKED = home .. ':asked'
-- How long a host that was asked for is kept from the others.
local RESERVED = 1000

local me = request.worker

local function owned_by(worker)
    return call('ZRANGEBYSCORE', OWNERS, worker, worker)
end

local function release(name, host, is_parked)
    local was_asked = call('SREM', ASKED, name) == 1
    if is_parked and host[PENDING] > 0 then
        host[FAILURES], host[FAILED_PROBES] = 0, 0
        call('ZADD', OWNERS, PARKED, name)
    else
        call('ZREM', OWNERS, name)
        if host[PENDING] > 0 then
            make_ready(name, host, was_asked and now + RESERVED or now)
        end
    end
    save_host(name, host)
end

-- A worker that did not take its leave may have started a request as late as `last`.
local function dismiss(worker, last)
    for _, name in ipairs(owned_by(worker)) do
        local host = load_host(name)
        if last then
            host[ALLOWED_AT] = math.max(host[ALLOWED_AT], last + math.max(host[DELAY], host[CRAWL_DELAY]))
        end
        release(name, host)
    end
    call('ZREM', WORKERS, worker)
    call('HDEL', home, 'turn:' .. worker)
end

-- Only the worker that parked a host probes it, so all are handed out again when the workers change.
local function unpark_all()
    for _, name in ipairs(owned_by(PARKED)) do
        release(name, load_host(name))
    end
end

-- A URL stays in its queue until it or a later one is acknowledged. Those before it then become loose.
local function acknowledge(change, host)
    local loose, popped = loose_of(change.name), host[POPPED]
    local is_settled, last = {}, popped - 1
    local function settle(id)
        if id < popped or id >= FIRST_HOP then
            call('HDEL', loose, id)
        else
            is_settled[id], last = true, math.max(last, id)
        end
    end
    for _, id in ipairs(change.done) do
        settle(id)
    end
    for _, retry in ipairs(change.retries) do
        settle(retry.id)
        call('HSET', loose, retry.id, (now + retry.wait) .. ' ' .. retry.entry)
    end
    if last >= popped then
        local queue = queue_of(change.name)
        for id = popped, last do
            if not is_settled[id] then
                call('HSET', loose, id, '0 ' .. call('LINDEX', queue, id - popped))
            end
        end
        call('LTRIM', queue, last - popped + 1, -1)
    end
    for _, ended in ipairs(change.ended) do
        call('HSET', home .. ':' .. ended.list, ended.name, ended.item)
    end
    host[POPPED], host[PENDING] = last + 1, host[PENDING] - #change.done
    host[FINISHED], host[DEAD] = host[FINISHED] + change.finished, host[DEAD] + change.dead
    host[CHECKED], host[DUPLICATE] = host[CHECKED] + change.checked, host[DUPLICATE] + change.duplicate
    if change.wait > 0 then
        host[ALLOWED_AT] = math.max(host[ALLOWED_AT], now + 1 + change.wait)
    end
    host[CRAWL_DELAY], host[FAILURES], host[FAILED_PROBES] = change.crawl_delay, change.failures, change.failed_probes
end

check_partition()
local joining = request.joining
local ends = joining and joining.succeeds and call('ZSCORE', WORKERS, joining.succeeds)
if ends then
    dismiss(joining.succeeds, math.min(tonumber(ends), now))
end
local late = call('ZRANGEBYSCORE', WORKERS, '-inf', now, 'WITHSCORES')
for index = 1, #late, 2 do
    dismiss(late[index], tonumber(late[index + 1]))
end
if late[1] then
    unpark_all()
end
if ends or late[1] then
    save_partition()
end

local last_turn = tonumber(call('HGET', home, 'turn:' .. me) or 0)
need(last_turn == 0 or call('ZSCORE', WORKERS, me), WORKERS)
local is_repeat = last_turn == request.turn
if not is_repeat and last_turn + 1 ~= request.turn then
    return cjson.encode({ is_lost = true })
end
if joining and not is_repeat then
    local rules = call('HGET', home, 'rules')
    if rules ~= joining.rules and call('ZCARD', WORKERS) > 0 then
        return cjson.encode({ other_rules = rules })
    end
    call('HSET', home, 'rules', joining.rules)
end

-- Whatever is missing is found before anything of this turn is written.
local hosts, claims = {}, {}
local function checked(name)
    hosts[name] = hosts[name] or load_host(name)
    check_host(name, hosts[name])
    return name
end
for _, change in ipairs(request.changes) do
    checked(change.name)
end
if is_repeat then
    -- The answer that told of the last claims was lost.
    claims = owned_by(me)
else
    for _, name in ipairs(request.needs) do
        if tonumber(call('ZSCORE', OWNERS, name) or PARKED) == PARKED then
            claims[#claims + 1] = name
        else
            call('SADD', ASKED, name)
        end
    end
    for _, name in ipairs(call('ZRANGEBYSCORE', READY, '-inf', now, 'LIMIT', 0, request.claims)) do
        claims[#claims + 1] = name
    end
end
for _, name in ipairs(claims) do
    checked(name)
end

call('ZADD', WORKERS, now + request.lease, me)
call('HSET', home, 'turn:' .. me, request.turn)
local read, claimed, asked = {}, {}, {}
for _, change in ipairs(request.changes) do
    local host = hosts[change.name]
    if not is_repeat then
        acknowledge(change, host)
        if change.release then
            release(change.name, host, change.release == 'parked')
        else
            save_host(change.name, host)
        end
    end
    if not change.release then
        read[#read + 1] = read_host(change.name, host, change.from, change.most, change.all_loose)
    end
end
for _, name in ipairs(claims) do
    hosts[name][DELAY] = request.delay
    save_host(name, hosts[name])
    call('ZREM', READY, name)
    call('ZADD', OWNERS, me, name)
    claimed[#claimed + 1] = read_host(name, hosts[name], 0, request.most, true)
end
if not is_repeat then
    count(request.counts, 1)
end
if request.is_leaving then
    dismiss(me)
end
if (joining and joining.unparks) or (request.leaves_early and call('ZCARD', WORKERS) > 0) then
    unpark_all()
end
for _, name in ipairs(call('SMEMBERS', ASKED)) do
    if tonumber(call('ZSCORE', OWNERS, name)) == me then
        asked[#asked + 1] = name
    end
end
save_partition()

local stored = call('HMGET', home, 'wakings', 'seeds')
return cjson.encode({
    now = now,
    read = some(read),
    claimed = some(claimed),
    asked = some(asked),
    seeds = tonumber(stored[2]),
    census = {
        workers = call('ZCARD', WORKERS),
        active = call('ZCARD', READY) + call('ZCOUNT', OWNERS, '(' .. PARKED, '+inf'),
        due = call('ZCOUNT', READY, '-inf', now),
        wakings = tonumber(stored[1]),
    },
})
