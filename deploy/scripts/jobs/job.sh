#!/usr/bin/env bash
# Publishes, consumes behind a start latch, pauses and resumes, with the `latchq` on the PATH.
set -euo pipefail

# Whether a Python expression holds of the queue, whose fields are its variables.
orders() {
  latchq queue show orders --json | python3 -c 'import json, sys; sys.exit(not eval(sys.argv[1], json.load(sys.stdin)))' "$1"
}
expect() { orders "$1" || { echo "not so: $1" >&2; latchq queue show orders >&2; exit 1; }; }
wait_for() { until orders "$1"; do sleep 0.1; done; }

seq 1 100 | latchq publish orders --lines -
latchq work orders --latch app-ready --max 4 -- sh -c 'echo "$(cat)" >>handled' &
worker=$!
trap 'kill $worker; wait $worker' EXIT
wait_for 'consumers and consumers[0]["workers"]'
expect 'ready == 100 and done == 0'

latchq latch open app-ready
wait_for 'done == 100'

latchq pause orders --reason "schema change"
seq 101 200 | latchq publish orders --lines -
expect 'ready == 100 and in_flight == 0 and done == 100'

latchq resume orders
wait_for 'done == 200'
sort --numeric-sort handled | diff - <(seq 200)
