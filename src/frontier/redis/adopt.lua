-- Puts pages from a worker's journal into their groups. A page can be in two journals, and is adopted once.
check_partition()

for _, page in ipairs(request.urls) do
    -- One that has left its list of ended URLs has been woken, and its next record counts.
    local item = page.ended and call('HGET', key_of(page.ended), page.ended.name)
    if (item or not page.ended) and call('SISMEMBER', home .. ':pages', page.fingerprint) == 0 then
        put_on_list(page.row)
        if item then
            put_on_list({ ending = 'missing', name = page.ended.name, item = item })
            take_off_list(page.ended)
        end
        call('SADD', home .. ':pages', page.fingerprint)
    end
end
