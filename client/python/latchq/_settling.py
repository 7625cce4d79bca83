"""From what a handler returned or raised to its message's outcome."""

from __future__ import annotations

import inspect
import logging
import traceback

from ._arguments import millis
from ._native import InstanceHandle, Message
from .outcomes import Done, Reject, Retry, Snooze

_log = logging.getLogger("latchq")

# A node keeps the last 1,024 bytes of an error, and the cause must fit in those in any alphabet.
_CAUSE_CHARACTERS = 240


def returned(handle: InstanceHandle, result: object) -> None:
    """Settles a message whose handler returned something other than None. It raises what is the handler's failure."""
    if isinstance(result, Done):
        handle.done(result.follow_ups)
    elif isinstance(result, Reject | Retry | Snooze):
        raise result
    elif result is Reject or result is Retry or result is Snooze:
        raise result()
    elif inspect.iscoroutine(result):
        result.close()
        raise TypeError("the handler returned a coroutine, which never ran; make it an `async def` that awaits it")
    elif inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError("the handler returned a generator, which never ran")
    else:
        handle.done()


def raised(handle: InstanceHandle, message: Message, error: BaseException) -> None:
    """Settles a message whose handler raised."""
    if isinstance(error, Snooze):
        handle.settle("snooze", "", millis("delay", error.delay))
        return
    # The first frame is latchq's own.
    error = error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
    if isinstance(error, Reject):
        handle.settle("reject", _describe(error), None)
        _log.warning("message %d of %s was rejected: %s", message.id, message.queue, _cause(error))
    else:
        delay_ms = millis("delay", error.delay) if isinstance(error, Retry) else None
        handle.settle("retry", _describe(error), delay_ms)
        _log.warning(
            "message %d of %s failed on attempt %d", message.id, message.queue, message.attempt, exc_info=error
        )


def _describe(error: BaseException) -> str:
    """The traceback. Dead letters are grouped by its last line, so that is made to name the cause."""
    text = "".join(traceback.format_exception(error)).rstrip()
    cause = _cause(error)
    if not text.endswith(f"\n{cause}"):
        text += f"\n{cause}"
    return text.encode(errors="backslashreplace").decode()


def _cause(error: BaseException) -> str:
    while any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        error = error.exceptions[0]  # type: ignore[attr-defined]
    # A SyntaxError begins with indented lines that quote the source.
    lines = "".join(traceback.format_exception_only(error)).splitlines()
    return next((line for line in lines if not line.startswith(" ")), "")[:_CAUSE_CHARACTERS].rstrip()
