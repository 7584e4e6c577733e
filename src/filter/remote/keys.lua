-- Tests or adds keys. ARGV: the filter's id, "add" or "test", and the keys. Answers with a digit for each:
-- 1 if it was new to "add", or is claimed by "test".
local contains, mark, save = open_filter(ARGV[1])
local is_adding, keys, answers = ARGV[2] == 'add', ARGV[3], {}

local function answer_all()
    for at = 1, #keys, 24 do
        local is_held = contains(keys, at)
        if is_adding and not is_held then
            mark(keys, at)
        end
        answers[#answers + 1] = is_held ~= is_adding and '1' or '0'
    end
end

if is_adding then
    saving(answer_all, save)
else
    answer_all()
end
return table.concat(answers)
