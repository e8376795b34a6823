-- Sends purchases from one wrk thread. wrk.py gives it the workload and reads its report.

local head, body = os.getenv("LOAD_HEAD"), os.getenv("LOAD_BODY")
local run, cards = os.getenv("LOAD_RUN"), tonumber(os.getenv("LOAD_CARDS"))
local cumulative_weights = {}
for weight in os.getenv("LOAD_MERCHANTS"):gmatch("%S+") do
  table.insert(cumulative_weights, tonumber(weight))
end
math.randomseed(tonumber(run:sub(1, 8), 16))

-- Global, so that done() can read them from the thread.
approved, unexpected, first_unexpected, unanswered = 0, 0, "", {}
local sent, only_thread = 0, nil

local function pick_merchant()
  local low, high = 1, #cumulative_weights
  local point = math.random() * cumulative_weights[high]
  while low < high do
    local middle = math.floor((low + high) / 2)
    if cumulative_weights[middle] < point then low = middle + 1 else high = middle end
  end
  return low
end

function setup(thread)
  only_thread = thread
end

function request()
  sent = sent + 1
  unanswered[run .. "-" .. sent] = true
  local content = body:format(sent, math.random(cards), pick_merchant())
  return head:format(sent, #content) .. content
end

function response(status, headers, content)
  local id = headers["x-correlation-id"] or headers["X-Correlation-ID"] or ""
  if status == 201 and unanswered[id] then
    approved = approved + 1
  else
    unexpected = unexpected + 1
    if unexpected == 1 then first_unexpected = status .. " " .. content end
  end
  unanswered[id] = nil
end

function done(summary)
  local errors, ids = summary.errors, {}
  for id in pairs(only_thread:get("unanswered")) do
    table.insert(ids, '"' .. id .. '"')
  end
  local report = 'REPORT {"microseconds": %.0f, "approved": %d, "unexpected": %d,'
    .. ' "socket_errors": %d, "unanswered": [%s]}\n%s'
  io.write(report:format(
    summary.duration, only_thread:get("approved"), only_thread:get("unexpected"),
    errors.connect + errors.read + errors.write + errors.timeout,
    table.concat(ids, ","), only_thread:get("first_unexpected")))
end
