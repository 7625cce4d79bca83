"""The steps of `paused()`, and of a watch, for both clients."""

from __future__ import annotations

import logging
from typing import Any

from . import _native
from ._arguments import Duration, seconds
from ._steps import Steps, Wait, call
from .errors import ForkError, HoldLostError, LatchqError, RefusedError, UnavailableError
from .results import Drain, LatchEvent, decode

_log = logging.getLogger("latchq")


class BasePause:
    hold: str
    """The hold's name, once it is taken."""
    drain: Drain
    """How the drain ended. It has losses only with `allow_lost`."""

    def __init__(self, client: _native.Client, settings: dict[str, Any]) -> None:
        self._client = client
        self._settings = settings
        self._is_entered = False

    def _enter(self) -> Steps[None]:
        if self._is_entered:
            raise RefusedError("a pause is entered only once; call client.paused() again")
        self._is_entered = True
        taking = self._client.pause(self._settings)
        try:
            self._held: _native.Held = yield taking
        except BaseException as error:
            if isinstance(error, UnavailableError) or not isinstance(error, LatchqError):
                _log.warning("the pause may have taken a hold, which would stay; see `latchq latch list`")
            raise
        self.hold = self._held.name
        self._keeping = self._held.keep()
        try:
            self.drain = decode(Drain, (yield self._held.drain()))
            self._check()
        except BaseException as error:
            self._abandon(error)
            raise

    def _check(self) -> None:
        if self._keeping.wait(0):
            self._keeping.result()

    def _exit(self, error: BaseException | None) -> Steps[None]:
        if error is not None:
            self._abandon(error)
            return
        self._check()
        self._keeping.cancel()
        # The news of a loss may still be on its way, but then there is nothing to release.
        lost = HoldLostError(f"hold {self.hold} expired or was released before the work ended")
        try:
            resumed = yield self._held.release()
        except RefusedError as refusal:
            raise lost from refusal
        except BaseException:
            self._advise("may stay")
            raise
        if not resumed["changed"]:
            raise lost

    def _abandon(self, error: BaseException) -> None:
        self._keeping.cancel()
        if not isinstance(error, HoldLostError | ForkError):
            self._advise("stays")

    def _advise(self, state: str) -> None:
        words = {"queue": "{name}", "cluster": "--cluster"}
        targets = [words.get(it["kind"], "--{kind} {name}").format(**it) for it in self._settings["targets"]]
        _log.warning(
            "hold %s %s; to release it: latchq resume %s --hold %s", self.hold, state, " ".join(targets), self.hold
        )


class BaseWatch:
    def __init__(self, native: _native.Watch) -> None:
        self._native = native
        self._next: _native.Pending[dict[str, Any]] | None = None

    @call
    def next(self, timeout: Duration | None = None) -> Steps[LatchEvent]:
        """The next change. After a TimeoutError, an UnavailableError or a cancellation, the next call loses nothing."""
        pending = self._next = self._next or self._native.next()
        if not (yield Wait(pending, seconds("timeout", timeout))):
            raise TimeoutError("the latch did not change in time")
        self._next = None
        return decode(LatchEvent, pending.result())
