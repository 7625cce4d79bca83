"""The asyncio client. It has the calls of `latchq.Client`, awaited. Cancelling one undoes nothing that was sent."""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from ._arguments import Body, MessageOptions, destination, latch_target, message_options
from ._client import SENDS_IN_A_TURN, BaseClient
from ._instance_handles import uncancel
from ._loop_waker import ended, this_loop_waker
from ._native import Pending, Receipt
from ._pauses import BasePause, BaseWatch
from ._steps import Awaited, await_on
from ._worker import BaseWorker
from .errors import LatchqError
from .results import LatchEvent, Target, Topic

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = ["Client", "Confirmation", "LatchWatch", "Pause", "Worker", "connect"]


class Confirmation:
    """Await it for the Receipt, or for why the message failed. Dropping or cancelling it does not stop the message."""

    __slots__ = ("_has_waited", "_pending")

    def __init__(self, pending: Pending[Receipt]) -> None:
        self._pending = pending
        self._has_waited = False

    def done(self) -> bool:
        """Whether awaiting it would return or raise at once."""
        # `wait` would take the wake-up away from a task that is waiting.
        return this_loop_waker().has_ended(self._pending) if self._has_waited else self._pending.wait(0)

    def __await__(self) -> Generator[Any, None, Receipt]:
        if self._has_waited or not self._pending.wait(0):
            self._has_waited = True
            yield from ended(self._pending).__await__()
        return self._pending.result()


class Worker(BaseWorker, Awaited):
    """From `Client.worker`. Async handlers run on the loop that starts it, and plain ones on threads."""

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await await_on(self._leave())


class Pause(BasePause):
    """From `Client.paused`. If the hold is lost, the body is cancelled and HoldLostError is raised."""

    async def __aenter__(self) -> Self:
        await await_on(self._enter())
        task = asyncio.current_task()
        assert task
        self._task = task
        self._has_cancelled = False
        self._guard = asyncio.create_task(self._cancel_when_lost(), name="latchq-pause")
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._guard.cancel()
        if self._has_cancelled:
            has_other_cancels = uncancel(self._task) > 0
            if isinstance(error, asyncio.CancelledError) and not has_other_cancels:
                try:
                    self._check()
                except LatchqError as lost:
                    raise lost from error
        await await_on(self._exit(error))

    async def _cancel_when_lost(self) -> None:
        await ended(self._keeping)
        self._has_cancelled = True
        self._task.cancel()


class LatchWatch(BaseWatch, Awaited):
    """From `Client.watch_latch`: an endless async iterator of a latch's changes, for one task at a time."""

    def __aiter__(self) -> LatchWatch:
        return self

    async def __anext__(self) -> LatchEvent:
        return await self.next()


class Client(BaseClient[Worker, Pause], Awaited):
    """A handle to a cluster. Make one with `latchq.aio.connect`, which may be awaited and need not be."""

    _worker_type = Worker
    _pause_type = Pause
    _sends = 0

    def __await__(self) -> Generator[Any, None, Client]:
        yield from ()
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def send(self, to: str | Topic, body: Body, **options: Unpack[MessageOptions]) -> Confirmation:
        """Like `publish`, but does not wait for the confirmation. It waits only while the client's buffer is full.

        Messages reach their queue in the order of these calls, once each, across failover.
        """
        if type(to) is str and not options:
            taken = self._native.send(to, False, body, None)
        else:
            taken = self._native.send(*destination(to), body, message_options(options))
        if not taken.wait(0):
            await ended(taken)
        self._sends += 1
        if self._sends % SENDS_IN_A_TURN == 0:
            await asyncio.sleep(0)
        return Confirmation(taken.result())

    async def watch_latch(self, latch: str | Target) -> LatchWatch:
        """Every change to a latch from now on, with none missed or repeated across failover."""
        watching = self._native.watch_latch(latch_target(latch))
        await ended(watching)
        return LatchWatch(watching.result())


connect = Client
