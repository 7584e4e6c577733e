-- The first pages of each group whose last visit is between the times beside it. It changes nothing.
check_partition()

local members = {}
for _, wanted in ipairs(request.groups) do
    local group = key_of(wanted)
    need(call('ZCARD', group) == tonumber(call('HGET', GROUPS, wanted.group) or 0), group)
    for _, member in ipairs(call('ZRANGEBYSCORE', group, wanted.first, wanted.last, 'LIMIT', 0, request.most)) do
        members[#members + 1] = member
    end
end
return members
