#!/bin/sh
# A resident handler: latchq work orders --resident -- examples/resident.sh
while IFS= read -r message; do
  printf 'got %s\n' "$message"
  echo '{"outcome": "done"}' >&3
done
