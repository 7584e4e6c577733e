-- Puts pages from a worker's journal into their groups. A page can be in two journals, and is adopted once.
check_partition()

-- A bit for each id of each host, 48 to a field.
local ADOPTED = home .. ':adopted'

for _, page in ipairs(request.pages) do
    local bits = tonumber(call('HGET', ADOPTED, page.field) or 0)
    local is_adopted = math.floor(bits / 2 ^ page.bit) % 2 == 1
    -- One that has left its list has been queued again, and its next record counts.
    local item = page.list and call('HGET', home .. ':' .. page.list, page.name)
    if not is_adopted and (item or not page.list) then
        put_in_group(page.known)
        if item then
            call('HSET', home .. ':missing', page.name, item)
            call('HDEL', home .. ':' .. page.list, page.name)
        end
        call('HSET', ADOPTED, page.field, format('%.0f', bits + 2 ^ page.bit))
    end
end
