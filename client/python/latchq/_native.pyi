"""The Rust client. Rust never calls into Python: Python waits for it, or polls it and is woken."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Generic, Literal, TypeAlias, TypeVar, final

_T = TypeVar("_T")

__version__: str

def after_fork() -> None:
    """In a child process: makes the parent's objects raise ForkError, and lets new ones be made."""

def next_log() -> tuple[int, str]:
    """Blocks until the client logs something, and returns the `logging` level and the text."""

def mark_log() -> None:
    """Makes `next_log` return the level 0, after all that has been logged so far."""

@final
class LoopWaker:
    """Wakes one event loop. Its descriptor is readable while there are tokens to collect."""

    def __new__(cls) -> LoopWaker: ...
    def fileno(self) -> int: ...
    def collect(self) -> list[int]: ...

@final
class Pending(Generic[_T]):
    """A call that is under way. One thread or task at a time waits for it. Dropping it is `cancel`."""

    def wait(self, timeout: float | None = None) -> bool:
        """Blocks, without the GIL and open to Ctrl-C. Returns whether it has ended."""
    def poll(self, loop_waker: LoopWaker, token: int) -> bool:
        """Whether it has ended. If not, the waker gets the token when it is worth asking again."""
    def result(self) -> _T:
        """Waits if need be, then returns or raises. It may be called again."""
    def cancel(self) -> None:
        """Stops the waiting, and undoes nothing."""

@final
class Receipt:
    """A confirmed publish."""

    def __new__(cls, id: int, duplicate: bool = False) -> Receipt: ...
    @property
    def id(self) -> int:
        """The message's id in its queue; for a duplicate, the first message's."""
    @property
    def duplicate(self) -> bool:
        """Whether the dedup id had been seen, so that nothing was enqueued."""

@final
class Message:
    """One message in a handler's hands. Make one yourself to test a handler."""

    def __new__(
        cls,
        body: bytes | bytearray | str | None = None,
        *,
        queue: str = "",
        id: int = 1,
        attempt: int = 1,
        key: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> Message: ...
    @property
    def body(self) -> bytes: ...
    @property
    def text(self) -> str:
        """The body, as UTF-8."""
    @property
    def queue(self) -> str: ...
    @property
    def id(self) -> int:
        """Unique within the queue, and the same on every attempt."""
    @property
    def attempt(self) -> int:
        """From 1. Only failures count."""
    @property
    def fence(self) -> int:
        """Higher for each later delivery in the cluster."""
    @property
    def key(self) -> str | None: ...
    @property
    def headers(self) -> dict[str, str]: ...
    @property
    def should_stop(self) -> bool:
        """Whether the handler's timeout or the worker's grace has passed, or the lease has run out."""
    def wait_for_stop(self, timeout: float | timedelta | None = None) -> bool:
        """Sleeps until `should_stop` or the timeout, and returns `should_stop`. For plain functions only."""

# The keys are key, dedup_id, headers, delay_ms, ttl_ms and priority, and each may be left out.
_Options: TypeAlias = Mapping[str, Any] | None
_Body: TypeAlias = bytes | bytearray | str

@final
class Client:
    def __new__(
        cls, addresses: str, token: str | None, ca: str | None, timeout_ms: int, owner: str | None
    ) -> Client: ...
    def send(self, to: str, is_topic: bool, body: _Body, options: _Options) -> Pending[Pending[Receipt]]:
        """The outer ends when the producer has taken the message, and the inner when it is confirmed."""
    def flush(self) -> Pending[None]:
        """Ends when every message that the producer has taken is confirmed or has failed."""
    def call(self, name: str, arguments: Mapping[str, Any]) -> Pending[Any]:
        """One of the calls in `src/calls.rs`."""
    def pause(self, settings: Mapping[str, Any]) -> Pending[Held]:
        """Takes a hold, and does not drain. The settings are in `src/pause.rs`."""
    def watch_latch(self, target: Mapping[str, str]) -> Pending[Watch]: ...
    def start_worker(self, settings: Mapping[str, Any]) -> Pending[Worker]:
        """Ends when the worker is registered. The settings are in `src/worker.rs`."""

@final
class Held:
    @property
    def name(self) -> str: ...
    def drain(self) -> Pending[dict[str, Any]]: ...
    def keep(self) -> Pending[None]:
        """Renews the hold until it is cancelled. It ends only by raising, once the hold is lost."""
    def release(self) -> Pending[dict[str, Any]]: ...

@final
class Watch:
    def next(self) -> Pending[dict[str, Any]]: ...

@final
class Worker:
    """Dropping it begins a graceful stop."""

    def next_instance(self) -> Pending[tuple[int, InstanceHandle] | None]:
        """Each instance that the pool starts, with its handler's index. None once the worker has stopped."""
    def stop(self, now: bool) -> None:
        """Begins a stop; `now` skips the grace. The instances must go on being served."""
    def stopped(self) -> Pending[None]: ...

@final
class InstanceHandle:
    """One instance of the pool, for a thread or a task to serve. Each message needs a `done` or a `settle`."""

    def next(self) -> Message | None:
        """Blocks until the next message. None means that the instance is retired."""
    def poll(self, loop_waker: LoopWaker, token: int) -> Message | Literal[False] | None:
        """Like `next`. False means that the waker will get the token when it is worth asking again."""
    def done(self, follow_ups: Sequence[tuple[str, bool, _Body, _Options]] = ()) -> None: ...
    def settle(
        self, outcome: Literal["retry", "snooze", "reject", "give_back"], error: str, delay_ms: int | None
    ) -> None: ...
    def interrupted(self) -> Pending[None]:
        """Ends when the message in hand may have turned `should_stop`."""
    def close(self) -> None:
        """Says that nobody serves it any more. A message in hand goes back, with no attempt spent."""
