-- The first pages of each group that were visited by the time beside it. It changes nothing.
check_partition()

local members = {}
for _, wanted in ipairs(request.groups) do
    local group = group_of(wanted.group)
    need(call('ZCARD', group) == tonumber(call('HGET', GROUPS, wanted.group) or 0), group)
    for _, member in ipairs(call('ZRANGEBYSCORE', group, '-inf', wanted.visited_by, 'LIMIT', 0, request.most)) do
        members[#members + 1] = member
    end
end
return members
