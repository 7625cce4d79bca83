"""The calls about latches and holds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ._arguments import Duration, latch_target, millis, names, pause_targets, seconds
from ._connection import Connection
from ._steps import Steps, Wait, call
from .errors import InvalidError
from .results import Drain, Latch, LatchEvent, Paused, Resumed, Target, decode


class LatchCalls(Connection):
    @call
    def pause(
        self,
        *targets: str | Target,
        hold: str | None = None,
        reason: str = "",
        lasts: Duration | None = None,
        wait: bool = True,
        timeout: Duration | None = None,
        allow_lost: bool = False,
    ) -> Steps[Paused]:
        """Takes a hold on each target in one atomic step, and returns when no handler runs. A plain name is a queue.

        The hold is named after the client's owner unless `hold` says otherwise, and stays until `resume` or the end
        of `lasts`, whatever becomes of this call. `wait=False` returns at the commit, as a handler that pauses itself
        must. It raises DrainTimeoutError after `timeout`, and HandlersLostError unless `allow_lost`.
        """
        held = yield self._native.pause(pause_settings(targets, hold, reason, lasts, timeout, allow_lost))
        return Paused(held.name, decode(Drain, (yield held.drain())) if wait else None)

    @call
    def resume(self, *targets: str | Target, hold: str | Iterable[str] | None = None) -> Steps[Resumed]:
        """Releases one hold or several, by default the owner's, in one atomic step. Other holds stay.

        It raises RefusedError, and changes nothing, if a target is closed and has none of these holds.
        """
        holds = None if hold is None else names("hold", [hold] if isinstance(hold, str) else hold)
        if holds == []:
            raise InvalidError("hold is an empty list; leave it out to release the owner's hold")
        return decode(Resumed, (yield self._call("resume", targets=pause_targets(targets), holds=holds)))

    @call
    def create_latch(
        self, name: str, *, parties: Iterable[str] = (), open_after: Duration | None = None
    ) -> Steps[Latch]:
        """Makes a named latch, closed. Safe to repeat: it never closes a latch that has been opened.

        With `parties` it opens when the last of them arrives, and with `open_after` it opens then at the latest.
        """
        settings = {"parties": names("parties", parties), "open_after_ms": millis("open_after", open_after)}
        return decode(Latch, (yield self._call("create_latch", name=name, **settings)))

    @call
    def open_latch(self, latch: str | Target) -> Steps[Latch]:
        """Releases the start and party holds of a named latch, or of `Target.cluster()`. Other holds stay."""
        return decode(Latch, (yield self._call("open_latch", target=latch_target(latch))))

    @call
    def arrive(self, latch: str, party: str) -> Steps[Latch]:
        """Releases one party's hold. Safe to repeat."""
        return decode(Latch, (yield self._call("arrive", latch=latch, party=party)))

    @call
    def reset_latch(self, name: str) -> Steps[Latch]:
        """Closes a named latch again, with the holds and the timer that it was created with. It does not drain."""
        return decode(Latch, (yield self._call("reset_latch", name=name)))

    @call
    def delete_latch(self, name: str) -> Steps[None]:
        """Deletes a named latch that no handler declares."""
        yield self._call("delete_latch", name=name)

    @call
    def latch(self, latch: str | Target) -> Steps[Latch]:
        """A latch as it is now. A plain name is a named latch."""
        return decode(Latch, (yield self._call("latch", target=latch_target(latch))))

    @call
    def latches(self) -> Steps[list[Latch]]:
        """Every named latch, and every other latch that is closed."""
        return [decode(Latch, latch) for latch in (yield self._call("latches"))]

    @call
    def latch_history(self, latch: str | Target | None = None, *, limit: int | None = None) -> Steps[list[LatchEvent]]:
        """The last `limit` changes to one latch or to all, oldest first. By default, all that are kept."""
        target = None if latch is None else latch_target(latch)
        return [decode(LatchEvent, event) for event in (yield self._call("latch_history", target=target, limit=limit))]

    @call
    def wait_until_open(self, latch: str | Target, *, timeout: Duration | None = None) -> Steps[None]:
        """Returns once the latch is open, or has been since the call. After `timeout` it raises TimeoutError."""
        target = latch_target(latch)
        patience = seconds("timeout", timeout)
        opened = self._call("wait_until_open", target=target)
        try:
            if (yield Wait(opened, patience)):
                opened.result()
            # A short timeout may pass before the first answer.
            elif not (now := (yield self._call("latch", target=target)))["open"]:
                holds = ", ".join(hold["name"] for hold in now["holds"])
                raise TimeoutError(f"{decode(Target, target)} is still closed, by {holds}")
        finally:
            opened.cancel()


def pause_settings(
    targets: Iterable[str | Target],
    hold: str | None,
    reason: str,
    lasts: Duration | None,
    timeout: Duration | None,
    allow_lost: bool,
) -> dict[str, Any]:
    return {
        "targets": pause_targets(targets),
        "hold": hold,
        "reason": reason,
        "lasts_ms": millis("lasts", lasts),
        "timeout_ms": millis("timeout", timeout),
        "allow_lost": allow_lost,
    }
