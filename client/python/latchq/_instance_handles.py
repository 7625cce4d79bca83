"""Serving the pool's instances: a thread for each of a plain handler's, and a task for each of an async one's."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from . import _native
from ._loop_waker import ended, this_loop_waker
from ._native import InstanceHandle, Message
from ._settling import raised, returned
from ._signals import Terminated, is_main_thread
from .errors import ForkError, LatchqError

_log = logging.getLogger("latchq")

# How long an instance may go from message to message before the loop's other tasks get a turn.
_TURN_SECONDS = 0.001

_serving: contextvars.ContextVar[_native.Worker | None] = contextvars.ContextVar("latchq_serving", default=None)


class Handler(NamedTuple):
    function: Callable[[Message], Any]
    is_async: bool
    settings: dict[str, Any]


class Crew:
    """The threads and tasks of one running worker."""

    def __init__(self, native: _native.Worker, handlers: Sequence[Handler], on_end: Callable[[Crew], None]) -> None:
        self.native = native
        self.tasks: Tasks | None = None
        self._handlers = handlers
        self._on_end = on_end

    @property
    def is_caller(self) -> bool:
        """Whether the caller is one of its handlers, which would wait for the worker's end in vain."""
        return _serving.get() is self.native

    def start(self, on_this_loop: bool) -> None:
        if on_this_loop:
            self.tasks = self._start_on_loop()
        elif any(handler.is_async for handler in self._handlers):
            _start_thread("latchq-loop", asyncio.run, self._host())
        else:
            _start_thread("latchq-worker", self._supervise, None)

    def _start_on_loop(self) -> Tasks:
        tasks = Tasks(self.native)
        _start_thread("latchq-worker", self._supervise, tasks)
        return tasks

    async def _host(self) -> None:
        await asyncio.wait([self._start_on_loop().keeper])

    def _supervise(self, tasks: Tasks | None) -> None:
        try:
            while started := self.native.next_instance().result():
                index, handle = started
                self._start_serving(self._handlers[index], handle, tasks)
            self.native.stopped().result()
        except LatchqError as error:
            _log.error("the worker has stopped: %s", error)
        finally:
            self._on_end(self)
            if tasks:
                tasks.finish()

    def _start_serving(self, handler: Handler, handle: InstanceHandle, tasks: Tasks | None) -> None:
        if tasks and handler.is_async:
            tasks.add(handler.function, handle)
            return
        try:
            _start_thread(f"latchq-{handler.settings['queue']}", _serve, self.native, handler.function, handle)
        except RuntimeError as error:
            _log.warning("cannot start a thread for a handler: %s", error)
            handle.close()


def _start_thread(name: str, target: Callable[..., object], *arguments: object) -> None:
    # A daemon, or else Python would wait for it before the exit hook that stops the worker.
    threading.Thread(name=name, target=target, args=arguments, daemon=True).start()


def _serve(worker: _native.Worker, function: Callable[[Message], object], handle: InstanceHandle) -> None:
    _serving.set(worker)
    # Looked up once, since the loop runs for every message.
    next_message = handle.next
    done = handle.done
    try:
        while (message := next_message()) is not None:
            try:
                if (result := function(message)) is None:
                    done()
                else:
                    returned(handle, result)
            except BaseException as error:  # noqa: BLE001
                raised(handle, message, error)
            # An idle instance should not keep a large body.
            message = result = None
    except ForkError:
        pass  # This is the child of a handler that forked. The message is the parent's.
    finally:
        handle.close()


class Tasks:
    """A worker's tasks on the running loop. The worker stops if that loop ends."""

    def __init__(self, worker: _native.Worker) -> None:
        self.worker = worker
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        # None until the loop has made the task.
        self._task_of: dict[InstanceHandle, asyncio.Task[None] | None] = {}
        self._is_abandoned = False
        self.delays_exit = False
        self._finished = self._loop.create_future()
        self.keeper = self._loop.create_task(self._keep(), name="latchq-worker")
        self.keeper.add_done_callback(lambda _: self._stop_worker())

    @property
    def loop_is_ending(self) -> bool:
        """`asyncio.run` ends by cancelling every task, the keeper among them."""
        return self._finished.cancelled() or self.keeper.cancelled()

    @property
    def runs_here(self) -> bool:
        return asyncio._get_running_loop() is self._loop

    def add(self, function: Callable[[Message], Any], handle: InstanceHandle) -> None:
        """From another thread: has a task serve the handle."""
        self._task_of[handle] = None
        if self._is_abandoned or not self._call_soon(self._spawn, function, handle):
            self._stop_worker()
            handle.close()

    def finish(self) -> None:
        """From another thread: says that the worker has stopped."""
        self._call_soon(lambda: None if self._finished.done() else self._finished.set_result(None))

    def abandon_unless_running(self) -> None:
        """At exit: gives back the messages of tasks that will never run again."""
        if not self._loop.is_running():
            self._is_abandoned = True
            for handle in list(self._task_of):
                handle.close()

    def _call_soon(self, callback: Callable[..., object], *arguments: object) -> bool:
        try:
            self._loop.call_soon_threadsafe(callback, *arguments, context=self._context)
        except RuntimeError:
            return False
        return True

    def _spawn(self, function: Callable[[Message], Any], handle: InstanceHandle) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            handle.close()
            del self._task_of[handle]
            error = None if task.cancelled() else task.exception()
            if isinstance(error, Exception) and not isinstance(error, ForkError):
                _log.error("a handler's task failed", exc_info=error)

        if self.loop_is_ending:
            handle.close()
            return
        task = self._loop.create_task(_Instance(self, handle).serve(function), name="latchq-handler")
        self._task_of[handle] = task
        task.add_done_callback(forget)

    async def _keep(self) -> None:
        await self._finished
        if serving := [task for task in self._task_of.values() if task]:
            await asyncio.wait(serving)

    def _stop_worker(self) -> None:
        with suppress(ForkError):
            self.worker.stop(False)


class _Instance:
    """A task that runs its handler inline, and a second that cancels the first when its message should stop."""

    def __init__(self, tasks: Tasks, handle: InstanceHandle) -> None:
        self._tasks = tasks
        self._handle = handle
        self._message: Message | None = None
        self._was_cancelled = False

    async def serve(self, function: Callable[[Message], Any]) -> None:
        _serving.set(self._tasks.worker)
        task = asyncio.current_task()
        assert task
        watcher = asyncio.create_task(self._watch(task), name="latchq-watcher")
        try:
            await self._handle_all(function, task)
        except asyncio.CancelledError:
            if self._tasks.loop_is_ending:
                await self._retire()
            raise
        finally:
            watcher.cancel()

    async def _handle_all(self, function: Callable[[Message], Any], task: asyncio.Task[Any]) -> None:
        handle = self._handle
        token = id(handle)
        loop_waker = this_loop_waker()
        # Looked up once, since the loop runs for every message.
        poll = handle.poll
        done = handle.done
        native_waker = loop_waker.native
        turn_ends = monotonic() + _TURN_SECONDS
        while (message := poll(native_waker, token)) is not None:
            if message is False:
                await loop_waker.woken(token)
                turn_ends = monotonic() + _TURN_SECONDS
                continue
            self._message = message
            try:
                if (result := await function(message)) is None:
                    done()
                else:
                    returned(handle, result)
            except BaseException as error:
                if self._settle(message, error, task):
                    raise
            finally:
                self._message = None
            if self._was_cancelled:
                self._was_cancelled = False
                uncancel(task)
            if monotonic() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = monotonic() + _TURN_SECONDS

    def _settle(self, message: Message, error: BaseException, task: asyncio.Task[Any]) -> bool:
        """Returns whether the error is also meant for the loop."""
        is_cancel = isinstance(error, asyncio.CancelledError)
        # On the main thread these may come from a signal, and the program must hear them.
        ends_program = isinstance(error, KeyboardInterrupt | SystemExit) and is_main_thread()
        is_signal = ends_program and isinstance(error, KeyboardInterrupt | Terminated)
        if asyncio.current_task(task.get_loop()) is not task:
            return True  # The task is being collected with its loop.
        if (is_cancel and self._tasks.loop_is_ending) or is_signal:
            self._handle.settle("give_back", "", None)
            return True
        if is_cancel and self._was_cancelled:
            # The pool knows why it stopped the handler, and settles by that.
            self._handle.settle("give_back", "", None)
            _log.warning("message %d of %s: its handler was told to stop, and cancelled", message.id, message.queue)
            return False
        raised(self._handle, message, error)
        return ends_program

    async def _retire(self) -> None:
        """Stays until the pool lets go, so that the pool does not take it for a broken instance."""
        self._tasks.worker.stop(False)
        loop_waker = this_loop_waker()
        token = id(self._handle)
        while (message := self._handle.poll(loop_waker.native, token)) is not None:
            if message is False:
                await loop_waker.woken(token)
            else:
                self._handle.settle("give_back", "", None)
                await asyncio.sleep(0)

    async def _watch(self, task: asyncio.Task[Any]) -> None:
        while True:
            await ended(self._handle.interrupted())
            if self._message is not None and self._message.should_stop and not self._was_cancelled:
                self._was_cancelled = True
                task.cancel()


def uncancel(task: asyncio.Task[Any]) -> int:
    """Takes back a cancellation of ours, and returns how many others there are. Python 3.10 does not count them."""
    return int(task.uncancel()) if hasattr(task, "uncancel") else 0
