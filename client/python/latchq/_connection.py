"""Where a client connects, and with what credentials."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native, _process
from ._arguments import Duration, millis
from .errors import InvalidError

if TYPE_CHECKING:
    from ._worker import BaseWorker


class Connection:
    def __init__(
        self,
        server: str | Iterable[str] | None = None,
        *,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: Duration = 10,
        owner: str | None = None,
    ) -> None:
        """A client of the nodes at `server`: `HOST:PORT`, or several in a list or with commas between.

        It connects on first use. The defaults are LATCHQ_SERVER or 127.0.0.1:7400, LATCHQ_TOKEN_FILE or LATCHQ_TOKEN,
        and LATCHQ_CA_FILE; an empty string means none. `timeout` is how long a call goes on trying without an answer.
        `owner` is who takes holds, by default the login name.
        """
        if server is None:
            server = os.environ.get("LATCHQ_SERVER") or "127.0.0.1:7400"
        if not isinstance(server, Iterable):
            raise TypeError(f'server is an address such as "127.0.0.1:7400", not {type(server).__name__}')
        if token and token_file:
            raise InvalidError("give a token or a token_file, not both")
        if token is None and token_file is None:
            token = os.environ.get("LATCHQ_TOKEN")
            token_file = os.environ.get("LATCHQ_TOKEN_FILE")
        if ca_file is None:
            ca_file = os.environ.get("LATCHQ_CA_FILE")
        timeout_ms = millis("timeout", timeout)
        if not timeout_ms:
            raise InvalidError("timeout must be more than zero")
        self._server = server if isinstance(server, str) else ",".join(server)
        token = _read(token_file) if token_file else token or None
        ca = _read(ca_file) if ca_file else None
        self._native = _native.Client(self._server, token, ca, timeout_ms, owner)
        self._workers: set[BaseWorker] = set()
        _process.add_client(self, self._native)

    def __repr__(self) -> str:
        return f"<{type(self).__module__}.{type(self).__name__} of {self._server}>"

    def _call(self, name: str, /, **arguments: Any) -> _native.Pending[Any]:
        return self._native.call(name, arguments)


def _read(path: str | os.PathLike[str]) -> str:
    """Reads a text file as an editor may have saved it."""
    try:
        raw = Path(path).read_bytes()
        is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return raw.decode("utf-16" if is_utf16 else "utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise InvalidError(f"cannot read {os.fspath(path)}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidError(f"cannot read {os.fspath(path)}: it is not text") from None
