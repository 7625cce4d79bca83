"""A throwaway cluster of real nodes, for tests."""

from __future__ import annotations

import json
import os
import random
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import latchq

from .errors import LatchqError

if TYPE_CHECKING:
    from typing_extensions import Self

_T = TypeVar("_T")

_PATIENCE_SECONDS = 120
# Below the ports that systems give to outgoing connections, which could take a node's while it is down.
_PORTS = range(10_000, 20_000)
# Becomes the node, and leaves a shell that kills it when stdin closes, as it does however this process ends.
_TETHER = 'exec 3<&0 </dev/null; { read _ <&3; kill -9 0; } & exec "$@" 3<&-'


class ClusterError(LatchqError):
    """A local cluster did not start, or a command against it failed."""


class LocalNode:
    """One `latchq node` process. It keeps its data and its ports across restarts."""

    def __init__(self, name: str, address: str, command: Sequence[str], directory: Path) -> None:
        self.name = name
        self.address = address
        self._command = [*command, "--name", name, "--listen", address, "--dir", str(directory / name)]
        self._log = directory / f"{name}.log"
        self._process: subprocess.Popen[bytes] | None = None

    def __repr__(self) -> str:
        return f"<LocalNode {self.name} at {self.address}>"

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def log(self) -> str:
        """All that it has logged."""
        return self._log.read_text(errors="replace")

    def start(self) -> None:
        """Starts it unless it is running, and returns once it takes connections."""
        if self.is_running:
            return
        self.kill()
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "sh", *self._command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                # A flag outranks this. Tests should run on a disk that is nearly full.
                env={**_without_settings(), "LATCHQ_DISK_RESERVE": "16MiB"},
                start_new_session=True,
            )
        _wait_for(f"{self.name} to listen", self._is_listening)

    def stop(self) -> None:
        """Stops it gracefully, with SIGTERM, and waits for its end."""
        if self._process:
            self._process.terminate()
            self._process.wait(_PATIENCE_SECONDS)
        self.kill()

    def kill(self) -> None:
        """Ends it with SIGKILL."""
        process, self._process = self._process, None
        if process:
            process.kill()
            process.communicate()

    def signal(self, number: int) -> None:
        """Sends it a signal: SIGSTOP freezes it, and SIGCONT thaws it."""
        if not self._process or not self.is_running:
            raise ClusterError(f"{self.name} is not running")
        self._process.send_signal(number)

    def _is_listening(self) -> bool:
        if not self.is_running:
            raise ClusterError(f"{self.name} exited:\n{self.log}")
        host, port = self.address.split(":")
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port))) == 0


class LocalCluster:
    """Nodes on free loopback ports, with their data in a temporary directory. Use it in a `with` statement.

    The program is `$LATCHQ_PROGRAM`, or `latchq` on the PATH. `secure` gives the cluster TLS and tokens, and `flags`
    are passed to every `latchq node`.
    """

    def __init__(self, nodes: int = 3, secure: bool = False, flags: Sequence[str] = ()) -> None:
        if nodes < 1:
            raise ValueError("a cluster needs a node")
        if isinstance(flags, str):
            raise TypeError(f"flags takes a list of words, such as {flags.split()!r}")
        self.program = _find_program()
        self.nodes: list[LocalNode] = []
        self.credentials: Path | None = None
        self._size = nodes
        self._secure = secure
        self._flags = list(flags)

    def __enter__(self) -> Self:
        self._directory = Path(tempfile.mkdtemp(prefix="latchq-"))
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.kill()
        shutil.rmtree(self._directory, ignore_errors=True)

    @property
    def address(self) -> str:
        """Every node's address, with commas between."""
        return ",".join(node.address for node in self.nodes)

    @property
    def environment(self) -> dict[str, str]:
        """An environment in which `latchq` and `latchq.connect()` reach this cluster, and no other."""
        path = os.pathsep.join([str(self.program.parent), os.environ.get("PATH", os.defpath)])
        environment = {**_without_settings(), "PATH": path, "LATCHQ_SERVER": self.address}
        if self.credentials:
            environment["LATCHQ_CA_FILE"] = str(self.credentials / "ca.pem")
            environment["LATCHQ_TOKEN_FILE"] = str(self.credentials / "admin.token")
        return environment

    def cli(self, *words: str | Path, input: str | None = None, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs a `latchq` command against the cluster. With `check`, a failure raises ClusterError with its stderr."""
        command = [str(self.program), *map(str, words)]
        ended = subprocess.run(
            command, input=input or "", env=self.environment, capture_output=True, encoding="utf-8", check=False
        )
        if check and ended.returncode:
            raise ClusterError(f"latchq {' '.join(command[1:])} exited with {ended.returncode}: {ended.stderr}")
        return ended

    def connect(self, **options: Any) -> latchq.Client:
        """A client, with the admin's token if the cluster is secure. It takes the options of `latchq.connect`."""
        return latchq.connect(self.address, **self._access(options))

    def connect_aio(self, **options: Any) -> latchq.aio.Client:
        """Like `connect`, for asyncio."""
        return latchq.aio.connect(self.address, **self._access(options))

    def leader(self) -> LocalNode:
        """The node that leads, once there is one."""

        def ask() -> LocalNode | None:
            name = json.loads(self.cli("status", "--json", check=False).stdout or "{}").get("leader")
            return next((node for node in self.nodes if node.name == name and node.is_running), None)

        return _wait_for("a leader", ask)

    def _access(self, options: dict[str, Any]) -> dict[str, Any]:
        # Empty, and not None, so that the environment's credentials for some real cluster stay out of it.
        access: dict[str, Any] = {"ca_file": self.credentials / "ca.pem" if self.credentials else ""}
        if not options.keys() & {"token", "token_file"}:
            access["token_file"] = self.credentials / "admin.token" if self.credentials else ""
        return access | options

    def _start(self) -> None:
        names = [f"n{number + 1}" for number in range(self._size)]
        addresses = _free_addresses(2 * self._size)
        peers = {name: addresses.pop() for name in names}
        command = [str(self.program), "node", *self._flags, "--peers", ",".join(map("=".join, peers.items()))]
        self.nodes = []
        if self._secure:
            credentials = self._directory / "credentials"
            command += ["--credentials", str(credentials)]
        for name, address in zip(names, addresses, strict=True):
            self.nodes.append(LocalNode(name, address, [*command, "--peer-listen", peers[name]], self._directory))
        if self._secure:
            self.cli("credentials", "init", credentials, "--nodes", ",".join(names))
            self.credentials = credentials
        for node in self.nodes:
            node.start()
        _wait_for("the nodes to be ready", lambda: all(map(self._is_ready, self.nodes)))

    def _is_ready(self, node: LocalNode) -> bool:
        scheme = "http://" if {"--plaintext-clients", "--plaintext-clients=true"} & {*self._flags} else ""
        asked = self.cli("cluster", "ready", "--server", scheme + node.address, check=False)
        return node._is_listening() and asked.returncode == 0


def _find_program() -> Path:
    name = os.environ.get("LATCHQ_PROGRAM")
    if found := shutil.which(name or "latchq"):
        return Path(found).absolute()
    if name:
        raise ClusterError(f"LATCHQ_PROGRAM is {name!r}, which is not a program that can be run")
    raise ClusterError("the latchq program is not on the PATH; install it, or set LATCHQ_PROGRAM to its path")


def _without_settings() -> dict[str, str]:
    return {name: it for name, it in os.environ.items() if name == "LATCHQ_PROGRAM" or not name.startswith("LATCHQ_")}


def _free_addresses(count: int) -> list[str]:
    addresses: list[str] = []
    # Not the shared generator, which tests may have seeded alike in several processes.
    for port in random.Random().sample(_PORTS, len(_PORTS)):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        addresses.append(f"127.0.0.1:{port}")
        if len(addresses) == count:
            return addresses
    raise ClusterError("there are too few free ports on 127.0.0.1")


def _wait_for(what: str, ask: Callable[[], _T | None]) -> _T:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (answer := ask()):
        if time.monotonic() > deadline:
            raise ClusterError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return answer
