# Generated from proto/latchq/v1. Do not edit. To regenerate it, run:
#     .deps/python/bin/python deploy/scripts/generate-python.py
"""What the calls return. Fields are named as in the `.proto` files, less any unit. What is absent there is None."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from ._decoding import decode as decode  # noqa: PLC0414 (the alias exports it)
from ._result_methods import TargetMethods

DeadReason = Literal["exhausted", "rejected", "expired", "worker_lost"]
"""Why a message became a dead letter.

- `exhausted`: It failed max_attempts times.
- `rejected`: A handler rejected it.
- `expired`: It waited out its TTL.
- `worker_lost`: Four times, the worker that held it was lost.
"""


@dataclass(frozen=True)
class Target(TargetMethods):
    """What a latch belongs to."""

    kind: Literal["cluster", "queue", "consumer", "worker", "latch"]
    """Which handlers a latch gates.

    - `cluster`: Every handler.
    - `queue`: Every handler of a queue.
    - `consumer`: The handlers with one consumer name, in every worker.
    - `worker`: Every handler in the workers with one name.
    - `latch`: A named latch.
    """
    name: str = ""
    """Empty for the cluster."""


@dataclass(frozen=True)
class Hold:
    """One reason to keep a latch closed."""

    name: str
    """Unique within its latch. Resume releases holds by name."""
    owner: str
    """Who took it. With credentials, the token's name."""
    reason: str
    since: datetime
    """When it was first taken. Taking it again keeps this."""
    expires: datetime | None
    """Absent if only a call releases it."""


@dataclass(frozen=True)
class Latch:
    """A gate before some handlers. It is closed while it has any hold."""

    target: Target
    open: bool
    holds: list[Hold]
    parties: list[str]
    """All the parties of a countdown, arrived or not."""
    open_after: timedelta | None
    """How long after its creation or reset a timer releases its start or party holds."""
    subscriptions: int
    """How many subscriptions it gates."""


@dataclass(frozen=True)
class Resumed:
    """What a Resume left. Other holds may keep a target closed."""

    latches: list[Latch]
    """Each target afterwards, with the holds that still keep it closed."""
    changed: bool
    """Whether any hold was released."""


@dataclass(frozen=True)
class RunningDelivery:
    """A live delivery that a drain waits for."""

    worker: str
    consumer: str
    queue: str
    message_id: int
    running: timedelta
    """The time since it was granted."""


@dataclass(frozen=True)
class Loss:
    """Deliveries that a worker held when its lease ran out, or that it abandoned."""

    worker: str
    consumer: str
    queue: str
    deliveries: int
    """How many."""
    at: datetime


@dataclass(frozen=True)
class Drain:
    """What still runs behind the targets of a pause."""

    state: Literal["waiting", "drained", "lost", "hold_lost"]
    """How far a drain has got. Every state but WAITING is final.

    - `waiting`: Gated deliveries are still live.
    - `drained`: Every gated handler has ended.
    - `lost`: No delivery is live, but a worker was lost with some, and its handlers may still run.
    - `hold_lost`: The hold was released or expired before the drain ended.
    """
    in_flight: int
    """How many gated deliveries are live."""
    running: list[RunningDelivery]
    """Up to 100 of them."""
    losses: list[Loss]
    """With LOST: what may still be running."""


@dataclass(frozen=True)
class Paused:
    """Confirms that the hold was taken, and says how far the drain got."""

    hold: str
    """The hold's name."""
    drain: Drain | None
    """None if the pause did not wait."""


@dataclass(frozen=True)
class LatchEvent:
    """One change to a latch."""

    revision: int
    """Its place in the history, counted from 1 across all latches."""
    at: datetime
    target: Target
    kind: Literal["held", "released", "expired", "deleted"]
    """What happened to a latch.

    - `held`: A hold was taken, or taken again.
    - `released`: A call released a hold.
    - `expired`: A hold's timer released it.
    - `deleted`: A named latch was deleted, with its holds.
    """
    hold: str
    """The hold's name. Empty for a deletion."""
    by: str
    """Who did it, or "timer"."""
    reason: str
    """The hold's reason."""
    open: bool
    """Whether the latch was open afterwards."""


@dataclass(frozen=True)
class Blocker:
    """One reason why a message would not be granted now."""

    kind: Literal["hold", "no_worker", "pool_full", "max_in_flight", "rate", "purge"]
    """What stands between a message and a handler.

    - `hold`: A latch is closed.
    - `no_worker`: No worker is attached.
    - `pool_full`: Messages are ready, and no worker has room.
    - `max_in_flight`: The queue is at its max_in_flight.
    - `rate`: The queue's rate allows no delivery yet.
    - `purge`: A purge is under way.
    """
    target: Target | None
    """For a hold: its latch, and the hold."""
    hold: Hold | None


@dataclass(frozen=True)
class Consumer:
    """One kind of handler on a queue, across all the workers that run it."""

    name: str
    workers: list[str]
    """The worker's name, for each of its subscriptions."""
    in_flight: int
    """How many of the queue's messages it holds."""
    blocked_by: list[Blocker]
    """Why it would not be granted a message now. Empty if it would."""


@dataclass(frozen=True)
class Rate:
    """So many messages in each period, evenly spaced."""

    count: int
    """Zero is no limit."""
    per: timedelta = timedelta(seconds=1)
    """The length of the period."""


@dataclass(frozen=True)
class QueueSettings:
    """A queue's settings. None is no limit."""

    max_attempts: int
    """25 by default."""
    backoff: timedelta
    """The wait after the first failure, 1 s by default. It doubles with each further one."""
    max_backoff: timedelta
    """10 minutes by default."""
    max_in_flight: int | None
    """Across the cluster. 1 makes a singleton."""
    rate: Rate | None
    """Of deliveries, across the cluster."""
    max_messages: int | None
    """Past it, publishes fail with RESOURCE_EXHAUSTED. Dead letters do not count."""
    max_bytes: int | None
    """Past it, publishes fail with RESOURCE_EXHAUSTED. Dead letters count."""
    ttl: timedelta | None
    """For messages published from now on that have no TTL of their own."""
    dedup_window: timedelta
    """2 minutes by default."""


@dataclass(frozen=True)
class Queue:
    """A queue as it is now. The counts are of messages."""

    name: str
    ready: int
    """Due, and waiting only to be granted."""
    in_flight: int
    """In workers' hands, running or prefetched."""
    delayed: int
    """Waiting out a delay, a backoff or a snooze."""
    behind_key: int
    """Waiting for an earlier message with the same key."""
    dead: int
    """Dead letters."""
    bytes: int
    """The size of all of those."""
    published: int
    """Since the queue was made, not counting duplicates."""
    done: int
    """Since the queue was made."""
    oldest_age: timedelta | None
    """How long the oldest ready message has waited."""
    blocked_by: list[Blocker]
    """Why no consumer would be granted a message now. Empty if one would."""
    consumers: list[Consumer]
    settings: QueueSettings


@dataclass(frozen=True)
class StoredMessage:
    """A message that waits, or a dead letter."""

    id: int
    body: bytes
    """Any bytes, or none, up to 8 MiB."""
    key: str | None
    """Messages with one key run one at a time, in publish order."""
    headers: dict[str, str]
    """Passed to the handler as they are. At most 64, and 16 KiB in all."""
    priority: int | None
    """From 0 to 9, highest first. The default is 4."""
    state: Literal["ready", "delayed", "behind_key", "dead"]
    """Where a message is, while no worker holds it.

    - `ready`: Due, and waiting only to be granted.
    - `delayed`: Waiting out a delay, a backoff or a snooze.
    - `behind_key`: Waiting for an earlier message with the same key.
    - `dead`: A dead letter, which stays until it is redriven or purged.
    """
    attempts: int
    """How many attempts have failed."""
    losses: int
    """How many times it was lost with a worker."""
    since: datetime
    """When it is or was due; for a dead letter, when it died."""
    reason: DeadReason | None
    """None unless it is a dead letter."""
    error: str
    """The last error."""


@dataclass(frozen=True)
class DeadGroup:
    """The dead letters that share a reason and an error."""

    reason: DeadReason
    error: str
    """The last line of the error."""
    count: int


@dataclass(frozen=True)
class Topic:
    """A topic, and the queues that are subscribed to it. To publish, its name is enough: `Topic("events")`."""

    name: str
    queues: list[str] = field(default_factory=list, hash=False)


@dataclass(frozen=True)
class PoolLimits:
    """The bounds of a pool, or of one handler in it."""

    min: int
    """The instances that start at once and are always kept."""
    max: int
    """The most instances."""
    idle_timeout: timedelta
    """Zero never retires an instance."""


@dataclass(frozen=True)
class PoolUse:
    """The use of a pool, or of one handler in it, since its worker started."""

    configured: PoolLimits | None
    """The worker's own limits, before any override."""
    size: int
    """The instances alive now."""
    busy: int
    """The instances that are handling a message."""
    peak: int
    """The largest size so far."""
    peak_busy: int
    """The most instances that have been busy at once."""
    waits: int
    """How many messages reached the worker and had to wait for a busy instance."""
    wait_time: timedelta
    """How long those waited, in all."""
    created: int
    """How many instances have been started."""
    idle_timeouts: int
    """How many instances were retired for being idle."""
    handled: int
    """How many deliveries have ended, with any outcome."""
    handler_time: timedelta
    """How long handlers ran, in all."""


@dataclass(frozen=True)
class Cpu:
    """A worker's use of its host's processors, over the last few seconds. A core is 1,000."""

    used_millicores: int
    """By the worker's process and all that it has started."""
    available_millicores: int
    """What it uses and what lies idle, within its container's quota."""


@dataclass(frozen=True)
class PoolHandler:
    """One subscription's share of a pool."""

    consumer: str
    queue: str
    latches: list[str]
    """The named latches that it declares."""
    limits: PoolLimits | None
    """Those in force: the override, or else the handler's own, or else the pool's."""
    use: PoolUse | None
    """Absent until the worker has reported."""


@dataclass(frozen=True)
class Pool:
    """A worker's bounded set of handler instances."""

    name: str
    """The worker's name."""
    attached: bool
    """False while its stream is broken."""
    limits: PoolLimits | None
    """Those in force: the override, or else the worker's own."""
    use: PoolUse | None
    """As last reported, at most a quarter of a second ago while it is attached."""
    cpu: Cpu | None
    """Absent while the pool is idle, and where it cannot be measured."""
    handlers: list[PoolHandler]
    """One for each subscription."""


@dataclass(frozen=True)
class Node:
    """A member of the cluster. Of one that is unreachable, only the name and the address are known."""

    name: str
    role: Literal["leader", "follower", "learner", "unreachable"]
    """A node's part in Raft.

    - `leader`: Orders every change.
    - `follower`: A voter that does not lead.
    - `learner`: Has no vote until it has caught up.
    - `unreachable`: Did not answer the node that was asked.
    """
    address: str
    """Its peer address."""
    term: int
    """Its Raft term."""
    applied: int | None
    """The last log index that it has applied."""
    lag: int | None
    """How many of the leader's log entries it has yet to store. Absent without a leader."""
    free_bytes: int | None
    """The free space on the disk of its data directory."""
    reserve_bytes: int | None
    """Publishes are refused while free_bytes is below this."""
    certificate_expires: datetime | None
    """When its certificate expires, or the CA's if that is sooner."""
    release: str | None = None
    """The release of latchq that it runs, such as 0.2.0."""
    newest_rules: int | None = None
    """The highest rules number that its release supports."""
    mismatch: str | None = None
    """Says so, and what to do, if it is unreachable because its release cannot work with that of the node asked."""


@dataclass(frozen=True)
class Status:
    """The leader's name, and the nodes by name."""

    leader: str | None
    """Absent while there is none with a quorum."""
    nodes: list[Node]
    disk_low: str | None
    """The node whose disk is down to its reserve, while publishes are refused."""
    rules: int = 0
    """The number of the rules in force. It rises by itself once every member supports the next."""


@dataclass(frozen=True)
class Finding:
    """Something that is wrong or badly tuned."""

    kind: str
    """The checks of Diagnose.

    - `no_quorum`
    - `no_spare_node`: The cluster cannot lose another node.
    - `node_down`: A node is down, and the cluster could still lose another.
    - `follower_lags`
    - `disk_low`
    - `certificate_expires`
    - `backlog_grows`: A backlog grows while its pools are full, and more instances would clear it.
    - `cpu_bound`: The same, but the hosts have no CPU for more instances.
    - `no_worker`
    - `dead_letters_grow`
    - `old_hold`
    - `latch_never_opened`
    - `minimums_exceed_max`
    - `pool_churns`: Instances keep timing out, and keep being created again.
    - `min_unused`
    - `upgrade_unfinished`: Some nodes support newer rules than those in force, and others do not yet.
    - `release_mismatch`: A node's release cannot work with that of the node asked.
    """
    severity: Literal["tip", "warning", "critical"]
    """How soon a finding needs attention.

    - `tip`: It works, and could work better.
    - `warning`: Work is held up, or a margin is gone.
    - `critical`: Calls fail, or soon will.
    """
    subject: str
    """The name of the node, queue, worker or latch that it is about. Empty for the cluster."""
    summary: str
    """What is wrong, in a sentence."""
    evidence: list[str]
    """The figures that show it. They may quote users' text."""
    advice: str
    """What to do, in a sentence."""
    commands: list[str]
    """The shell commands that do it. A word in capitals is for you to fill in."""


@dataclass(frozen=True)
class Diagnosis:
    """What is wrong or badly tuned."""

    findings: list[Finding]
    """The worst first, and at most 20 of a kind."""
    omitted: int
    """How many more there are."""
    releases: str = ""
    """Each node's release and the rules in force, in a sentence."""
