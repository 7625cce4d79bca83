"""What a process does once: pass logs on, stop workers and flush at exit, and start afresh after a fork."""

from __future__ import annotations

import asyncio
import atexit
import logging
import multiprocessing.util
import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from . import _native, _signals
from ._instance_handles import Crew
from .errors import LatchqError

_log = logging.getLogger("latchq")

_crews: set[Crew] = set()
_clients: dict[weakref.ref[Any], _native.Client] = {}
# Of clients that were dropped without a close, and may have messages on their way.
_flushes: set[_native.Pending[Any]] = set()
# Acquired by whoever starts the log's thread, and never released.
_log_started = threading.Lock()
_log_marked = threading.Event()


def add_client(client: object, native: _native.Client) -> None:
    _clients[weakref.ref(client, _client_dropped)] = native
    if _log_started.acquire(blocking=False):
        # Python may refuse new threads at exit, which is no reason to refuse a client.
        with suppress(RuntimeError):
            threading.Thread(name="latchq-log", target=_pass_logs_on, daemon=True).start()


def remove_client(client: object) -> None:
    _clients.pop(weakref.ref(client), None)


def add_crew(crew: Crew) -> None:
    _crews.add(crew)
    _signals.on_sigterm(_terminate)
    # Hooks run last to first, and handlers should end before what they use is torn down.
    atexit.unregister(_stop_workers)
    atexit.register(_stop_workers)


def remove_crew(crew: Crew) -> None:
    _crews.discard(crew)
    if not _crews:
        _signals.restore_sigterm()


def _client_dropped(reference: weakref.ref[Any]) -> None:
    _flushes.difference_update([flush for flush in list(_flushes) if flush.wait(0)])
    if native := _clients.pop(reference, None):
        _flushes.add(native.flush())


def _pass_logs_on() -> None:
    while True:
        level, text = _native.next_log()
        if level:
            _log.log(level, "%s", text)
        else:
            _log_marked.set()


@contextmanager
def as_a_program() -> Iterator[None]:
    """Ends as a program does: stops the workers that were started meanwhile, and waits for what was sent."""
    earlier = set(_crews)
    try:
        yield
    finally:
        _stop_workers(earlier)
        _flush_clients()


def _terminate() -> None:
    crews = list(_crews)
    for crew in crews:
        crew.native.stop(False)
    # Unwinding a loop cancels its handlers, so they get their grace first, unless this is a second signal.
    awaited = [tasks for crew in crews if (tasks := crew.tasks) and tasks.runs_here and not tasks.delays_exit]
    if not awaited:
        _signals.terminate()
    for tasks in awaited:
        tasks.delays_exit = True
    keepers = [tasks.keeper for tasks in awaited]
    asyncio.get_running_loop().call_soon_threadsafe(
        lambda: asyncio.gather(*keepers, return_exceptions=True).add_done_callback(_signals.terminate)
    )


def _stop_workers(but: Collection[Crew] = ()) -> None:
    crews = _crews.difference(but)

    def stop(now: bool) -> None:
        for crew in crews:
            crew.native.stop(now)

    with _signals.stopping(stop, has_begun=True):
        stop(False)
        for crew in crews:
            if crew.tasks:
                crew.tasks.abandon_unless_running()
        for crew in crews:
            with suppress(LatchqError):
                crew.native.stopped().result()
    for crew in crews:
        remove_crew(crew)


def _flush_clients() -> None:
    for flush in [*_flushes, *(native.flush() for native in list(_clients.values()))]:
        flush.result()
    if _log_started.locked():
        # The warning for a message that has just failed should not be lost with the log's thread.
        _native.mark_log()
        _log_marked.wait(1)


def _flush_when_child_ends(flush: Callable[[], None]) -> None:
    """A forked child of `multiprocessing` runs these finalizers, and no exit hooks."""
    multiprocessing.util.Finalize(None, flush, exitpriority=0)


def _after_fork() -> None:
    global _log_started, _log_marked
    _native.after_fork()
    _log_started = threading.Lock()
    _log_marked = threading.Event()
    _crews.clear()
    _clients.clear()
    _flushes.clear()
    _signals.after_fork()


atexit.register(_flush_clients)
os.register_at_fork(after_in_child=_after_fork)
multiprocessing.util.register_after_fork(_flush_clients, _flush_when_child_ends)
if multiprocessing.parent_process():
    _flush_when_child_ends(_flush_clients)
