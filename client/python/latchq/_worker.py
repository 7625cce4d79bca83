"""A worker's handlers, start and stop, for both clients."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from . import _process, _signals
from ._arguments import Duration, millis, names
from ._connection import Connection
from ._instance_handles import Crew, Handler
from ._native import Message
from ._steps import Awaited, Steps, call
from .errors import ForkError, LatchqError, RefusedError

_F = TypeVar("_F", bound=Callable[[Message], object])


class BaseWorker:
    def __init__(self, client: Connection, settings: dict[str, Any]) -> None:
        self._client = client
        self._settings = settings
        self._handlers: list[Handler] = []
        self._crew: Crew | None = None
        self._is_started = False
        self._is_told_to_stop = False

    def handle(
        self,
        queue: str,
        *,
        consumer: str | None = None,
        latches: Iterable[str] = (),
        min: int = 0,
        max: int | None = None,
        timeout: Duration | None = None,
    ) -> Callable[[_F], _F]:
        """Makes the decorated function, plain or async, a handler of a queue. Returning is done; raising retries.

        It gets nothing while any of `latches` is closed. `consumer` names it for `pause` and `set_pool`, and is the
        queue's name by default. `min` and `max` bound its share of the pool; `max=1` runs it in queue order. After
        `timeout` an async function is cancelled, a plain one sees `message.should_stop`, and the attempt has failed.
        """
        if not isinstance(queue, str):
            raise TypeError('handle takes the name of a queue: @worker.handle("orders")')
        settings = {
            "queue": queue,
            "consumer": consumer,
            "latches": names("latches", latches),
            "min": min,
            "max": max,
            "timeout_ms": millis("timeout", timeout),
        }

        def add(function: _F) -> _F:
            if self._is_started:
                raise RefusedError("the worker has started; add its handlers first, or make another worker")
            self._handlers.append(Handler(function, _is_async(function), settings))
            return function

        return add

    @call
    def start(self) -> Steps[None]:
        """Returns once the cluster has registered the worker. It then runs until `stop`, or the end of the program."""
        return self._start()

    @call
    def stop(self, *, now: bool = False) -> Steps[None]:
        """Takes no more work, lets running handlers finish within the grace, and gives the other messages back.

        `now` skips the grace. It always waits for plain handlers to return, except that in a handler it only begins.
        """
        return self._stop(now)

    @call
    def run(self) -> Steps[None]:
        """Starts the worker if need be, and returns once it has stopped: on Ctrl-C, SIGTERM or `stop`.

        A second signal skips the grace. It raises if the cluster refuses the worker, as when its token is revoked.
        """
        if self._is_told_to_stop and not self._crew:
            return
        is_new = self._crew is None
        crew = self._crew or (yield from self._register())
        # No handler runs before the signals are taken.
        with _signals.stopping(crew.native.stop):
            if is_new:
                self._launch(crew)
            try:
                yield crew.native.stopped()
            except (GeneratorExit, ForkError):
                raise
            except BaseException:
                with suppress(LatchqError):
                    yield from self._stop(False)
                raise
            yield from self._stop(False)
        _process.remove_crew(crew)

    def _start(self) -> Steps[None]:
        crew = yield from self._register()
        self._launch(crew)

    def _register(self) -> Steps[Crew]:
        if self._is_started or self._is_told_to_stop:
            raise RefusedError("a worker starts only once, and not after a stop; make another with client.worker()")
        self._is_started = True
        try:
            settings = {**self._settings, "handlers": [handler.settings for handler in self._handlers]}
            native = yield self._client._native.start_worker(settings)
        except BaseException:
            self._is_started = False
            raise
        self._crew = Crew(native, self._handlers, self._forget)
        self._client._workers.add(self)
        _process.add_crew(self._crew)
        if self._is_told_to_stop:
            native.stop(False)
        return self._crew

    def _launch(self, crew: Crew) -> None:
        crew.start(on_this_loop=isinstance(self, Awaited))

    def _begin_stop(self, now: bool) -> None:
        self._is_told_to_stop = True
        if self._crew:
            self._crew.native.stop(now)

    def _stop(self, now: bool) -> Steps[None]:
        self._begin_stop(now)
        crew = self._crew
        if not crew or crew.is_caller:
            return
        try:
            yield crew.native.stopped()
        except LatchqError:
            self._forget(crew)
            raise
        except BaseException:
            crew.native.stop(True)
            raise
        self._forget(crew)
        if crew.tasks and crew.tasks.keeper.get_loop() is asyncio.get_running_loop():
            yield crew.tasks.keeper

    def _leave(self) -> Steps[None]:
        # A forked child that unwinds leaves the worker to its parent.
        with suppress(ForkError):
            yield from self._stop(False)

    def _forget(self, crew: Crew) -> None:
        self._client._workers.discard(self)
        _process.remove_crew(crew)


def _is_async(function: Callable[[Message], object]) -> bool:
    """Also refuses what cannot be a handler, before it spends any message's attempts."""
    name = getattr(function, "__name__", repr(function))
    if not callable(function):
        raise TypeError(f"a handler is a function, not {type(function).__name__}")
    forms = (function, type(function).__call__)
    if any(inspect.isgeneratorfunction(form) or inspect.isasyncgenfunction(form) for form in forms):
        raise TypeError(f"{name} is a generator function, so calling it would run nothing; remove its `yield`")
    try:
        # A decorator may supply the other arguments of the function that it wraps.
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError as error:
        raise TypeError(f"{name} must take one argument, the message: {error}") from None
    except ValueError:
        pass  # Some built-in functions have no signature.
    return any(map(inspect.iscoroutinefunction, forms))
