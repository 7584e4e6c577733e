-- Moves known pages from their groups to their bands. One that another worker has released is passed over.
check_partition()

local function release_all()
    for _, page in ipairs(request.pages) do
        local group = group_of(page.known.group)
        if call('ZSCORE', group, page.known.member) then
            local host = load_host(page.host)
            -- A host that is parked at its budget takes known pages all the same.
            if tonumber(call('ZSCORE', OWNERS, page.host)) == PARKED then
                call('ZREM', OWNERS, page.host)
                make_ready(page.host, host, now)
            end
            wake_if_idle(page.host, host, host[PENDING])
            push(page.host, host, page.band, { page.entry })
            host[PENDING] = host[PENDING] + 1
            save_host(page.host, host)
            call('ZREM', group, page.known.member)
            if call('HINCRBY', GROUPS, page.known.group, -1) == 0 then
                call('HDEL', GROUPS, page.known.group)
            end
            count(page.counts, 1)
        end
    end
end

saving(release_all, save_partition)
