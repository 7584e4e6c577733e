-- Reads the pending URLs of some hosts, each from an id on. It changes nothing.
check_partition()
open_filter(request.job)
local read = {}
for index, wanted in ipairs(request.hosts) do
    local name, from = wanted[1], wanted[2]
    local host = load_host(name)
    check_host(name, host)
    read[index] = read_host(name, host, from, request.most, from == 0)
end
return cjson.encode({ read = some(read) })
