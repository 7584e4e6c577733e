-- Moves URLs from waiting lists to their bands. One that another worker has woken is passed over.
check_partition()

local function wake_all()
    for _, url in ipairs(request.urls) do
        if is_listed(url.row) then
            local host = load_host(url.host)
            -- A host that is parked at its budget takes known pages all the same.
            if url.row.group and tonumber(call('ZSCORE', OWNERS, url.host)) == PARKED then
                call('ZREM', OWNERS, url.host)
                make_ready(url.host, host, now)
            end
            wake_if_idle(url.host, host, host[PENDING])
            push(url.host, host, url.band, { url.entry })
            add_facts(host, url.facts, 1)
            save_host(url.host, host)
            take_off_list(url.row)
            count(url.counts, 1)
        end
    end
end

saving(wake_all, save_partition)
