"""Waiting for the native layer in an event loop."""

from __future__ import annotations

import asyncio
import os
from typing import Any
from weakref import WeakKeyDictionary

from . import _native


class LoopWaker:
    """One loop's waiting tasks. A token is the id of the object that they wait for, so several may wait for one."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.native = _native.LoopWaker()
        self._process = os.getpid()
        self._waiters: dict[int, list[asyncio.Future[None]]] = {}
        loop.add_reader(self.native.fileno(), self._wake_waiters)

    async def woken(self, token: int) -> None:
        """Returns when it is worth polling again what was last polled with this token."""
        waiter = asyncio.get_running_loop().create_future()
        waiters = self._waiters.setdefault(token, [])
        waiters.append(waiter)
        try:
            await waiter
        finally:
            waiters.remove(waiter)
            if not waiters:
                del self._waiters[token]

    def has_ended(self, pending: _native.Pending[Any]) -> bool:
        return pending.poll(self.native, id(pending))

    def _wake_waiters(self) -> None:
        # A forked child shares the pipe, and must leave the parent's byte in it. So it wakes every waiter.
        is_forked_child = self._process != os.getpid()
        tokens = self._waiters if is_forked_child else self.native.collect()
        for token in tokens:
            for waiter in self._waiters.get(token, ()):
                if not waiter.done():
                    waiter.set_result(None)


_loop_wakers: WeakKeyDictionary[asyncio.AbstractEventLoop, LoopWaker] = WeakKeyDictionary()


def this_loop_waker() -> LoopWaker:
    loop = asyncio.get_running_loop()
    return _loop_wakers.get(loop) or _loop_wakers.setdefault(loop, LoopWaker(loop))


async def ended(pending: _native.Pending[Any]) -> None:
    """Returns once it has ended. Cancelling this leaves it as it was."""
    loop_waker = this_loop_waker()
    while not loop_waker.has_ended(pending):
        await loop_waker.woken(id(pending))
