"""The calls about queues, dead letters and topics. `set_queue` is generated, in `_set_queue`."""

from __future__ import annotations

from typing import Any

from . import _set_queue
from ._arguments import Duration, millis, rate_limit
from ._steps import Steps, call
from .results import DeadGroup, Queue, Rate, StoredMessage, Topic, decode


class QueueCalls(_set_queue.QueueCalls):
    @call
    def queues(self) -> Steps[list[Queue]]:
        """Every queue, by name."""
        return [decode(Queue, queue) for queue in (yield self._call("queues"))]

    @call
    def queue(self, name: str) -> Steps[Queue]:
        """A queue's counts, settings and consumers, and what blocks it."""
        return decode(Queue, (yield self._call("queue", name=name)))

    @call
    def peek(self, queue: str, *, limit: int = 10) -> Steps[list[StoredMessage]]:
        """The first waiting messages, up to 1,000. It changes nothing."""
        return [decode(StoredMessage, message) for message in (yield self._call("peek", queue=queue, limit=limit))]

    @call
    def purge_queue(self, queue: str) -> Steps[int]:
        """Removes the messages that wait, and returns how many. Running messages and dead letters stay."""
        return int((yield self._call("purge_queue", queue=queue)))

    @call
    def delete_queue(self, queue: str) -> Steps[int]:
        """Removes a queue that has no worker, and returns how many messages went with it."""
        return int((yield self._call("delete_queue", queue=queue)))

    @call
    def dead_summary(self, queue: str) -> Steps[list[DeadGroup]]:
        """A queue's dead letters, counted by reason and error, largest group first."""
        return [decode(DeadGroup, group) for group in (yield self._call("dead_summary", queue=queue))]

    @call
    def dead_letters(
        self,
        queue: str,
        *,
        id: int | None = None,
        match: str | None = None,
        group: DeadGroup | None = None,
        since: Duration | None = None,
        limit: int | None = 100,
        after_id: int = 0,
    ) -> Steps[list[StoredMessage]]:
        """Up to `limit` dead letters with ids above `after_id`, in order of id. A limit of None is all of them.

        `match` is text in the error or the reason, `group` is one of `dead_summary`'s, and `since` is how long ago
        they may have died.
        """
        letters: list[StoredMessage] = []
        while after_id is not None and len(letters) != limit:
            wanted = _filter(id, match, group, since, None if limit is None else limit - len(letters))
            page = yield self._call("dead_letters", queue=queue, filter=wanted, after_id=after_id)
            letters += [decode(StoredMessage, letter) for letter in page["messages"]]
            after_id = page["next_after_id"]
        return letters

    @call
    def redrive(
        self,
        queue: str,
        *,
        id: int | None = None,
        match: str | None = None,
        group: DeadGroup | None = None,
        since: Duration | None = None,
        limit: int | None = None,
        rate: int | Rate | None = None,
    ) -> Steps[int]:
        """Makes the dead letters that pass the filters ready again, at `rate` or all at once, and returns how many."""
        wanted = _filter(id, match, group, since, limit)
        return int((yield self._call("redrive", queue=queue, filter=wanted, rate=rate_limit(rate))))

    @call
    def purge_dead(
        self,
        queue: str,
        *,
        id: int | None = None,
        match: str | None = None,
        group: DeadGroup | None = None,
        since: Duration | None = None,
        limit: int | None = None,
    ) -> Steps[int]:
        """Removes the dead letters that pass the filters for good, and returns how many."""
        return int((yield self._call("purge_dead", queue=queue, filter=_filter(id, match, group, since, limit))))

    @call
    def topics(self) -> Steps[list[Topic]]:
        """Every topic, with its queues."""
        return [decode(Topic, topic) for topic in (yield self._call("topics"))]

    @call
    def subscribe(self, topic: str, queue: str) -> Steps[None]:
        """Sends a topic's later messages to a queue too. Makes either if need be."""
        yield self._call("subscribe", topic=topic, queue=queue)

    @call
    def unsubscribe(self, topic: str, queue: str) -> Steps[None]:
        """Stops sending a topic's messages to a queue."""
        yield self._call("unsubscribe", topic=topic, queue=queue)

    @call
    def delete_topic(self, topic: str) -> Steps[None]:
        """Ends all of a topic's subscriptions. Its queues stay."""
        yield self._call("delete_topic", topic=topic)


def _filter(
    id: int | None, match: str | None, group: DeadGroup | None, since: Duration | None, limit: int | None
) -> dict[str, Any]:
    exactly = {} if group is None else {"reason": group.reason, "error": group.error}
    return {"id": id, "text": match, "within_ms": millis("since", since), "limit": limit, **exactly}
