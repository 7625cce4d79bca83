# Generated from proto/latchq/v1. Do not edit. To regenerate it, run:
#     .deps/python/bin/python deploy/scripts/generate-python.py
"""The call whose keywords are the fields of QueueSettings."""

from __future__ import annotations

from ._arguments import Duration, millis, rate_limit
from ._connection import Connection
from ._steps import Steps, call
from .results import Queue, Rate, decode


# It has the name of its subclass in `_queue_calls`, since Python puts that name in the error for a misspelt keyword.
class QueueCalls(Connection):
    @call
    def set_queue(
        self,
        name: str,
        *,
        max_attempts: int | None = None,
        backoff: Duration | None = None,
        max_backoff: Duration | None = None,
        max_in_flight: int | None = None,
        rate: int | Rate | None = None,
        max_messages: int | None = None,
        max_bytes: int | None = None,
        ttl: Duration | None = None,
        dedup_window: Duration | None = None,
    ) -> Steps[Queue]:
        """Changes the settings that are given, and makes the queue if need be. Zero clears a limit.

        `rate` is a number of deliveries for each second, or a `Rate`.

        - `max_attempts`: 25 by default.
        - `backoff`: The wait after the first failure, 1 s by default. It doubles with each further one.
        - `max_backoff`: 10 minutes by default.
        - `max_in_flight`: Across the cluster. 1 makes a singleton.
        - `rate`: Of deliveries, across the cluster.
        - `max_messages`: Past it, publishes fail with RESOURCE_EXHAUSTED. Dead letters do not count.
        - `max_bytes`: Past it, publishes fail with RESOURCE_EXHAUSTED. Dead letters count.
        - `ttl`: For messages published from now on that have no TTL of their own.
        - `dedup_window`: 2 minutes by default.
        """
        settings = {
            "max_attempts": max_attempts,
            "backoff_ms": millis("backoff", backoff),
            "max_backoff_ms": millis("max_backoff", max_backoff),
            "max_in_flight": max_in_flight,
            "rate": rate_limit(rate),
            "max_messages": max_messages,
            "max_bytes": max_bytes,
            "ttl_ms": millis("ttl", ttl),
            "dedup_window_ms": millis("dedup_window", dedup_window),
        }
        return decode(Queue, (yield self._call("set_queue", name=name, settings=settings)))
