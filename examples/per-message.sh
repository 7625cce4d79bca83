#!/bin/sh
# A command that runs once for each message: latchq work orders -- examples/per-message.sh
body=$(cat)
if [ -z "$body" ]; then
  echo "the body is empty" >&2
  exit 65
fi
printf 'message %s, attempt %s: %s\n' "$LATCHQ_MESSAGE_ID" "$LATCHQ_ATTEMPT" "$body"
