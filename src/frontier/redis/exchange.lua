-- A worker's turn with a partition: it renews its lease, acknowledges URLs, and reads, gives up and takes hosts.
-- wire.rs has the request and the answer. Turns are numbered, so one that comes twice changes things once.

-- The hosts that a worker needs, and that another holds.
local ASKED = home .. ':asked'
-- How long a host that was asked for is kept from the others.
local RESERVED = 1000
-- The most URLs that leave the calendar in one turn.
local DUE_PER_TURN = 500

local me = request.worker

local function owned_by(worker)
    return call('ZRANGEBYSCORE', OWNERS, worker, worker)
end

local function release(name, host, is_parked)
    local was_asked = call('SREM', ASKED, name) == 1
    if is_parked and host[PENDING] > 0 then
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

-- Takes the URLs with these ids out of their places. A URL stays in its band until it or a later one is taken out.
-- Those before it then go to the front.
local function take_out(name, host, ids)
    local front, is_taken, last_taken = front_of(name), {}, {}
    for _, id in ipairs(ids) do
        local band, place = BAND_OF_RANGE[math.floor(id / ID_RANGE) + 1], id % ID_RANGE
        if band and place >= host[POPPED[band]] then
            is_taken[id], last_taken[band] = true, math.max(last_taken[band] or 0, place)
        else
            call('HDEL', front, id)
        end
    end
    for band, last in pairs(last_taken) do
        local list, popped = list_of(name, band), host[POPPED[band]]
        for place = popped, last do
            if not is_taken[FIRST_ID[band] + place] then
                call('HSET', front, FIRST_ID[band] + place, '0 ' .. call('LINDEX', list, place - popped))
            end
        end
        call('LTRIM', list, last - popped + 1, -1)
        host[POPPED[band]] = last + 1
    end
end

local function apply(change, host)
    local name = change.name
    take_out(name, host, change.taken_out)
    for _, url in ipairs(change.rescheduled) do
        if url.wait == 'at_front' then
            call('HSET', front_of(name), url.id, (now + url.due_in) .. ' ' .. url.entry)
        elseif url.wait == 'in_band' then
            push(name, host, url.band, { url.entry })
        else
            put_in_calendar(name, host, url.band, url.entry, url.due_in)
        end
    end
    for _, row in ipairs(change.unlisted) do
        take_off_list(row)
    end
    for _, row in ipairs(change.listed) do
        put_on_list(row)
    end
    add_facts(host, change.facts, 1)
    local pace = change.pace
    if pace.wait > 0 then
        host[ALLOWED_AT] = math.max(host[ALLOWED_AT], now + 1 + pace.wait)
    end
    host[DELAY], host[CRAWL_DELAY], host[SLOWED_DELAY] = pace.delay, pace.crawl_delay, pace.slowed_delay
end

-- The URLs in the calendar that are due join their bands. This worker's hosts among them are added to `woken`.
local function take_due_urls(woken)
    for _, member in ipairs(call('ZRANGEBYSCORE', CALENDAR, '-inf', now, 'LIMIT', 0, DUE_PER_TURN)) do
        local band, name, entry = string.match(member, '^%d+ (%d) (%S+) (.*)$')
        local host = load_host(name)
        wake_if_idle(name, host, host[PENDING])
        push(name, host, tonumber(band), { entry })
        host[PENDING], host[IN_CALENDAR] = host[PENDING] + 1, host[IN_CALENDAR] - 1
        save_host(name, host)
        call('ZREM', CALENDAR, member)
        if tonumber(call('ZSCORE', OWNERS, name)) == me then
            woken[#woken + 1] = name
        end
    end
    save_partition()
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

local woken = {}
if call('ZCOUNT', CALENDAR, '-inf', now) > 0 then
    take_due_urls(woken)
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
        apply(change, host)
        if change.release then
            release(change.name, host, change.release == 'parked')
        else
            save_host(change.name, host)
        end
    end
    if not change.release then
        read[#read + 1] = read_host(change.name, host, change.wanted)
    end
end
for _, name in ipairs(claims) do
    hosts[name][DELAY] = request.delay
    save_host(name, hosts[name])
    call('ZREM', READY, name)
    call('ZADD', OWNERS, me, name)
    claimed[#claimed + 1] = read_host(name, hosts[name], request.wanted)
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
    woken = some(woken),
    seeds = tonumber(stored[2]),
    census = {
        workers = call('ZCARD', WORKERS),
        active = call('ZCARD', READY) + call('ZCOUNT', OWNERS, '(' .. PARKED, '+inf'),
        due = call('ZCOUNT', READY, '-inf', now),
        wakings = tonumber(stored[1]),
        next_in_calendar = tonumber(call('ZRANGE', CALENDAR, 0, 0, 'WITHSCORES')[2]),
    },
})
