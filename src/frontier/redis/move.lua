-- Moves URLs of one host from the heads of their bands to the backs of others. Answers 0, and changes nothing, if a
-- worker holds the host or the heads are no longer those URLs.
check_partition()
local name = request.host
local host = load_host(name)
check_host(name, host)
if tonumber(call('ZSCORE', OWNERS, name) or PARKED) ~= PARKED then
    return 0
end

local leaving, joining = {}, {}
for _, move in ipairs(request.moves) do
    local gone = leaving[move.from] or 0
    if move.id ~= FIRST_ID[move.from] + host[POPPED[move.from]] + gone then
        return 0
    end
    local entries = joining[move.to] or {}
    entries[#entries + 1] = move.entry
    leaving[move.from], joining[move.to] = gone + 1, entries
end

for band, entries in pairs(joining) do
    push(name, host, band, entries)
end
for band, gone in pairs(leaving) do
    call('LTRIM', list_of(name, band), gone, -1)
    host[POPPED[band]] = host[POPPED[band]] + gone
end
save_host(name, host)
count(request.counts, 1)
return 1
