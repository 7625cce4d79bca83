"""What every driver shares: bodies that say which message they are, and the tally of those that arrive."""

import os
import struct
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from itertools import cycle

SEQUENCE = struct.Struct("<Q")
# Far more than a storage engine's compressor looks back.
NOISE_BYTES = 4 << 20
# Sizes the tally. No driver comes near it.
MOST_PER_SECOND = 4_000_000
# A message is lost if it has not arrived after this long as the oldest missing.
LOST_AFTER_SECONDS = 15


@dataclass(frozen=True)
class Plan:
    address: str
    queue: str
    size: int
    # How many publishes may be unconfirmed.
    window: int
    seconds: float


class Bodies:
    """Yields bodies for the length of a run, which starts when the first is asked for."""

    def __init__(self, plan: Plan) -> None:
        self._noise = [os.urandom(plan.size - SEQUENCE.size) for _ in range(NOISE_BYTES // plan.size + 1)]
        self._seconds = plan.seconds
        self.started = 0.0
        self.count = 0

    def __iter__(self) -> Iterator[bytes]:
        self.started = time.monotonic()
        deadline = self.started + self._seconds
        for sequence, noise in enumerate(cycle(self._noise)):
            if time.monotonic() >= deadline:
                self.count = sequence
                return
            yield SEQUENCE.pack(sequence) + noise


class Tally:
    def __init__(self, plan: Plan) -> None:
        self._size = plan.size
        self._arrived = bytearray(int(plan.seconds * MOST_PER_SECOND))

    def record(self, body: bytes) -> None:
        """What every handler does. A body of the wrong size does not count, and so shows as lost."""
        if len(body) == self._size:
            self._arrived[SEQUENCE.unpack_from(body)[0]] = 1

    def wait_for(self, count: int) -> None:
        missing = 0
        since = time.monotonic()
        while (now_missing := self._arrived.find(0, missing, count)) >= 0:
            if now_missing > missing:
                missing = now_missing
                since = time.monotonic()
            if time.monotonic() - since > LOST_AFTER_SECONDS:
                raise RuntimeError(f"message {missing} of {count} was confirmed and never arrived")
            time.sleep(0.005)


async def keep_window_full(plan: Plan, bodies: Bodies, send: Callable[[bytes], Awaitable[Awaitable[object]]]) -> None:
    """`send` hands a message over, and returns its confirmation."""
    unconfirmed: deque[Awaitable[object]] = deque()
    for body in bodies:
        unconfirmed.append(await send(body))
        if len(unconfirmed) == plan.window:
            await unconfirmed.popleft()
    for confirmation in unconfirmed:
        await confirmation
