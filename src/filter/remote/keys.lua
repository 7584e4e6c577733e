-- Tests or adds keys. ARGV: the filter's id, "add" or "test", and the keys. Answers with a digit for each:
-- 1 if it was new to "add", or may be present for "test".
local contains, mark, save = open_filter(ARGV[1])
local is_adding = ARGV[2] == 'add'
local keys = ARGV[3]
local answers = {}

local function answer_all()
    for at = 1, #keys, 24 do
        local is_held = contains(keys, at)
        if is_adding and not is_held then
            mark(keys, at)
        end
        local answer = is_held
        if is_adding then
            answer = not is_held
        end
        answers[#answers + 1] = answer and '1' or '0'
    end
end

if is_adding then
    saving(answer_all, save)
else
    answer_all()
end
return table.concat(answers)
