"""What a new user meets: the docs, the fixtures, the types and the help."""

import inspect
import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import create_autospec

import latchq
from latchq.testing import LocalCluster

PACKAGE = Path(__file__).parents[1]
ROOT = PACKAGE.parents[1]


def examples(page):
    return "\n\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def python(*arguments, cwd, env):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)


def test_the_manuals_examples_run_and_its_tests_pass(tmp_path):
    (tmp_path / "test_manual.py").write_text(examples(ROOT / "docs/python.md"))
    with LocalCluster(nodes=1) as cluster:
        ran = python("-m", "pytest", "-p", "latchq.pytest_plugin", cwd=tmp_path, env=cluster.environment)
    assert (ran.returncode, ran.stderr) == (0, "") and "2 passed" in ran.stdout, ran.stdout


def test_the_readmes_example_runs(program):
    example = program(examples(PACKAGE / "README.md"))
    example.expect("billing 2 lamps")
    example.terminate()
    assert example.finish() == (0, "", "")


def test_the_example_worker(program, client, eventually):
    example = program((ROOT / "examples/python/worker.py").read_text())
    client.publish_many("sales", ['{"customer": "ada", "amount": 12}', "[]"])
    client.open_latch("app-ready")
    eventually(lambda: (sales := client.queue("sales")).done == sales.dead == 1)
    assert [invoice.body for invoice in client.peek("invoices")] == [b"ada owes 12.00"]
    example.terminate()
    assert example.finish()[0] == 0


def test_the_fixture_is_what_connect_reaches(latchq_client):
    assert latchq_client.queues() == []
    latchq.connect().publish("orders", "x")
    assert latchq_client.queue("orders").ready == 1


LEAVES_A_WORKER = """
import latchq, threading

running, told = threading.Event(), []

def test_leaves(latchq_cluster):
    client = latchq.connect()
    worker = client.worker(grace=0.01, lease=3600)
    worker.handle("q")(lambda message: (running.set(), told.append(message.wait_for_stop())))
    worker.start()
    client.publish("q", "x")
    running.wait()

def test_afterwards():
    assert told == [True]
"""


def test_the_fixture_stops_the_workers_that_a_test_leaves(tmp_path):
    (tmp_path / "test_it.py").write_text(LEAVES_A_WORKER)
    ran = python("-m", "pytest", "-p", "latchq.pytest_plugin", cwd=tmp_path, env=os.environ)
    assert (ran.returncode, ran.stderr) == (0, ""), ran.stdout


def test_generated_stubs_are_not_hidden(tmp_path):
    (tmp_path / "latchq/v1").mkdir(parents=True)
    (tmp_path / "latchq/v1/queue_pb2.py").touch()
    ran = python("-c", "import latchq.v1.queue_pb2; latchq.connect", cwd=tmp_path, env=os.environ)
    assert ran.returncode == 0, ran.stderr


def test_the_fixture_says_when_there_is_no_program(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(latchq_client): pass")
    environment = {**os.environ, "PATH": str(tmp_path), "LATCHQ_PROGRAM": ""}
    ran = python("-m", "pytest", "-p", "latchq.pytest_plugin", cwd=tmp_path, env=environment)
    assert "not on the PATH; install it, or set LATCHQ_PROGRAM" in ran.stdout


def test_nodes_end_with_a_process_that_is_killed(program, eventually, tmp_path):
    tests = program(f"""
        import tempfile, latchq.testing
        tempfile.tempdir = {str(tmp_path)!r}
        with latchq.testing.LocalCluster(nodes=1) as cluster:
            print(cluster.address)
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    host, port = tests.finish()[1].split(":")

    def is_gone():
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port)))

    eventually(is_gone)


def test_both_clients_have_the_same_calls_with_signatures_and_docs():
    calls = [name for name in dir(latchq.Client) if not name.startswith("_")]
    assert calls == [name for name in dir(latchq.aio.Client) if not name.startswith("_")]
    for name in calls:
        blocking, awaited = getattr(latchq.Client, name), getattr(latchq.aio.Client, name)
        assert blocking.__doc__ and inspect.signature(blocking) == inspect.signature(awaited)
        assert inspect.iscoroutinefunction(awaited) == (name not in ("worker", "paused"))
    assert inspect.signature(latchq.Client.queue).return_annotation == "Queue"
    mock = create_autospec(latchq.Client, instance=True)
    mock.publish("orders", b"x")
    mock.publish.assert_called_once_with("orders", body=b"x")


TYPED = """
from typing_extensions import assert_type

async def types(blocking: latchq.Client, awaited: latchq.aio.Client) -> None:
    assert_type(blocking.queue("q"), latchq.Queue)
    assert_type(await awaited.queue("q"), latchq.Queue)
    assert_type(await (await awaited.send("q", b"", delay=1.5)), latchq.Receipt)
    assert_type(await latchq.aio.connect(), latchq.aio.Client)
    assert_type(await awaited.set_queue("q", ttl=1.5, rate=10), latchq.Queue)
    assert_type(latchq.Target.queue("q"), latchq.Target)
    assert_type(invoice(latchq.Message()), latchq.Done)
    # Under --strict, an ignore that is not needed is an error.
    blocking.publish("q", 7)  # type: ignore[arg-type]
    blocking.publish("q", b"", dealy=1)  # type: ignore[call-arg]
    blocking.set_queue("q", max_attemps=3)  # type: ignore[call-arg]
    blocking.set_queue("q", ttl="1h")  # type: ignore[arg-type]
    awaited.publish("q", b"")  # type: ignore[unused-coroutine]
    blocking.worker().handle("q")(lambda: None)  # type: ignore[type-var]
"""


def test_a_users_program_passes_strict_typing(tmp_path):
    (tmp_path / "program.py").write_text(examples(ROOT / "docs/python.md") + TYPED)
    checked = python("-m", "mypy", "--strict", "program.py", cwd=tmp_path, env=os.environ)
    assert checked.returncode == 0, checked.stdout
