-- Tests, marks and queues URLs in one step. Run twice, it finds them all seen, and changes nothing.
--
-- ARGV[2] has 32 bytes for each URL: its key, the numbers of its host and of its kind in the request, its depth and
-- its flags. The entries follow. Answers with a digit for each URL, 1 if it was new.

check_partition()
local _, insert, save_filter = open_filter(request.job)
local ARGV, blob, answers, news, kinds = ARGV, ARGV[2], {}, {}, {}
local SECURE, HAS_QUERY, IS_HOP = 1, 2, 4

for index = 1, #ARGV - 2 do
    local at = 32 * index - 31
    if insert(blob, at) then
        local number, kind, depth, flags = struct.unpack('<I2BI4B', blob, at + 24)
        local new = news[number]
        if not new then
            local name = request.hosts[number]
            local host = load_host(name)
            new = { host, host[PENDING], { 'RPUSH', queue_of(name) } }
            news[number] = new
        end
        local host, push = new[1], new[3]
        if flags >= IS_HOP then
            call('HSET', loose_of(request.hosts[number]), FIRST_HOP + host[ADMITTED], '0 ' .. ARGV[index + 2])
        else
            push[#push + 1] = ARGV[index + 2]
        end
        host[ADMITTED], host[PENDING] = host[ADMITTED] + 1, host[PENDING] + 1
        host[flags % 2 == SECURE and HTTPS or HTTP] = 1
        if flags % IS_HOP >= HAS_QUERY then
            host[WITH_QUERY] = host[WITH_QUERY] + 1
        end
        if depth > host[DEEPEST] then
            host[DEEPEST] = depth
        end
        kinds[kind], answers[index] = (kinds[kind] or 0) + 1, '1'
    else
        answers[index] = '0'
    end
end

for number, new in pairs(news) do
    local host, before, push = new[1], new[2], new[3]
    if #push > 2 then
        call(unpack(push))
        host[PUSHED] = host[PUSHED] + #push - 2
    end
    save_grown(request.hosts[number], host, before)
end
for kind, urls in pairs(kinds) do
    count(request.kinds[kind], urls)
end
if request.seeds > tonumber(call('HGET', home, 'seeds') or 0) then
    call('HSET', home, 'seeds', request.seeds)
end
if next(news) then
    save_filter()
    save_partition()
end
return table.concat(answers)
