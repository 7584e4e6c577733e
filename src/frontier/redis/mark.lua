-- Marks the keys in ARGV[2], 24 bytes each, and queues nothing. `request.counts` count one that was new.
-- Answers with the number of those.
check_partition()
local contains, mark, save_filter = open_filter(request.job)
local blob, new_keys = ARGV[2], 0

local function mark_all()
    for at = 1, #blob, 24 do
        if not contains(blob, at) then
            mark(blob, at)
            new_keys = new_keys + 1
        end
    end
end

saving(mark_all, save_filter)
if new_keys > 0 then
    count(request.counts, new_keys)
end
return new_keys
