-- Reads the pending URLs of some hosts. It changes nothing.
check_partition()
open_filter(request.job)
local read = {}
for index, peeked in ipairs(request.hosts) do
    local host = load_host(peeked.name)
    check_host(peeked.name, host)
    read[index] = read_host(peeked.name, host, peeked.wanted)
end
return cjson.encode({ now = now, read = some(read) })
