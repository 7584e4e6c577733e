-- Queues URLs that had ended again. Each is then taken off its list, so that it returns once.
check_partition()
local list = home .. ':' .. request.list

local function requeue_all()
    for _, item in ipairs(request.items) do
        if call('HEXISTS', list, item.name) == 1 then
            local host = load_host(item.host)
            wake_if_idle(item.host, host, host[PENDING])
            push(item.host, host, item.band, { item.entry })
            add_facts(host, item.facts, 1)
            save_host(item.host, host)
            call('HDEL', list, item.name)
            count(item.counts, 1)
        end
    end
end

saving(requeue_all, save_partition)
