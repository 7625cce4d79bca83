"""How each call is written once for both clients.

A call is a generator that yields what it waits for, and is sent the result. A `Blocking` class runs it on the caller's
thread, and an `Awaited` class in a coroutine.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar, overload

from ._loop_waker import ended
from ._native import Pending

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Wait(NamedTuple):
    """A step whose result is whether `pending` has ended. Unlike a bare Pending, an interruption does not cancel it."""

    pending: Pending[Any]
    timeout: float | None = None


# Only the calls of an Awaited class yield a Future.
Steps = Generator[Pending[Any] | Wait | asyncio.Future[Any], Any, _T]


def block_on(steps: Steps[_T]) -> _T:
    resume: Callable[[Any], Any] = steps.send
    answer: Any = None
    while True:
        try:
            step = resume(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            answer = step.pending.wait(step.timeout) if type(step) is Wait else step.result()
            resume = steps.send
        except BaseException as error:  # noqa: BLE001
            answer = _interrupted(step, error)
            resume = steps.throw


async def await_on(steps: Steps[_T]) -> _T:
    resume: Callable[[Any], Any] = steps.send
    answer: Any = None
    while True:
        try:
            step = resume(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            if type(step) is Pending:
                if not step.wait(0):
                    await ended(step)
                answer = step.result()
            elif type(step) is Wait:
                answer = await _within(*step)
            else:
                answer = await asyncio.wait([step])
            resume = steps.send
        except BaseException as error:  # noqa: BLE001
            answer = _interrupted(step, error)
            resume = steps.throw


async def _within(pending: Pending[Any], timeout: float | None) -> bool:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(ended(pending), timeout)
    return pending.wait(0)


def _interrupted(step: object, error: BaseException) -> BaseException:
    # Dropping it would do, but the traceback may keep it for long.
    if isinstance(step, Pending):
        step.cancel()
    return error


class call(Generic[_P, _T]):
    """Marks steps as a public method. Subclasses get a real function in its place, so `help` and mocks see one."""

    def __init__(self, steps: Callable[Concatenate[Any, _P], Steps[_T]]) -> None:
        self.steps = steps

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: Blocking, owner: object) -> Callable[_P, _T]: ...
        @overload
        def __get__(self, instance: Awaited, owner: object) -> Callable[_P, Coroutine[Any, Any, _T]]: ...
        def __get__(self, instance: object, owner: object) -> Any: ...


class Blocking:
    """Its calls block."""

    def __init_subclass__(cls) -> None:
        def adapt(steps: Callable[..., Steps[Any]]) -> Callable[..., Any]:
            def method(*arguments: Any, **keywords: Any) -> Any:
                return block_on(steps(*arguments, **keywords))

            return method

        _install(cls, adapt)


class Awaited:
    """Its calls are coroutines."""

    def __init_subclass__(cls) -> None:
        def adapt(steps: Callable[..., Steps[Any]]) -> Callable[..., Any]:
            async def method(*arguments: Any, **keywords: Any) -> Any:
                return await await_on(steps(*arguments, **keywords))

            return method

        _install(cls, adapt)


def _install(cls: type, adapt: Callable[[Callable[..., Steps[Any]]], Callable[..., Any]]) -> None:
    for name, member in inspect.getmembers(cls, lambda member: isinstance(member, call)):
        method: Any = functools.update_wrapper(adapt(member.steps), member.steps)
        signature = inspect.signature(member.steps)
        returns = signature.return_annotation.removeprefix("Steps[").removesuffix("]")
        method.__signature__ = signature.replace(return_annotation=returns)
        method.__annotations__ = {**member.steps.__annotations__, "return": returns}
        method.__module__ = cls.__module__
        method.__qualname__ = f"{cls.__qualname__}.{name}"
        setattr(cls, name, method)
