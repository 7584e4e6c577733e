-- Queues URLs that had ended again. Each is first taken off its list, so that it returns once.
check_partition()
for _, item in ipairs(request.items) do
    if call('HDEL', home .. ':' .. request.list, item.name) == 1 then
        local host = load_host(item.host)
        call('RPUSH', queue_of(item.host), item.entry)
        host[PUSHED], host[PENDING] = host[PUSHED] + 1, host[PENDING] + 1
        host[FINISHED], host[DEAD] = host[FINISHED] - item.finished, host[DEAD] - item.dead
        save_grown(item.host, host, host[PENDING] - 1)
        count(item.counts, -1)
    end
end
save_partition()
