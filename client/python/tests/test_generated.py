"""The modules that are generated from the .proto files."""

import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path

import latchq
import pytest

ROOT = Path(__file__).parents[3]
PACKAGE = ROOT / "client/python/latchq"
GENERATOR = "deploy/scripts/generate-python.py"


def generate(proto, package):
    command = [sys.executable, ROOT / GENERATOR, "--proto", proto, "--package", package]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def proto_with_settings(directory, fields):
    """A copy of the API in which QueueSettings ends with these fields."""
    proto = directory / "proto"
    shutil.copytree(ROOT / "proto/latchq", proto / "latchq")
    file = proto / "latchq/v1/queue.proto"
    source = file.read_text()
    end = source.index("\n}", source.index("message QueueSettings {"))
    file.write_text(f"{source[:end]}\n{fields}{source[end:]}")
    return proto


def test_the_committed_modules_are_current(tmp_path):
    ran = generate(ROOT / "proto", tmp_path)
    assert ran.returncode == 0, ran.stderr
    for name in ("results.py", "_set_queue.py"):
        is_current = (PACKAGE / name).read_bytes() == (tmp_path / name).read_bytes()
        assert is_current, f"{name} is stale; run .deps/python/bin/python {GENERATOR}"


def test_every_result_class_is_exported():
    classes = {name for name, member in vars(latchq.results).items() if dataclasses.is_dataclass(member)}
    assert classes <= set(latchq.__all__)


def test_a_result_is_constructed_without_the_fields_that_it_has_gained():
    node = latchq.Node("n1", "leader", "127.0.0.1:7401", 1, None, None, None, None, None)
    assert node.release is None
    assert latchq.Status("n1", [node], None).rules == 0
    assert latchq.Diagnosis([], 0).releases == ""


# The native layer is built from the real API, so this plays its part: it answers with the settings that it was sent.
USES_THE_NEW_SETTING = """
from datetime import timedelta
import latchq

class Echo:
    def _call(self, call, name, settings):
        return {"settings": settings}

steps = latchq.Client.set_queue.__wrapped__(Echo(), "q", cool_off=1.5)
sent = next(steps)["settings"]
assert sent["cool_off_ms"] == 1500
assert latchq.results.decode(latchq.QueueSettings, sent).cool_off == timedelta(seconds=1.5)
assert "`cool_off`: A made-up wait." in latchq.Client.set_queue.__doc__
"""


def test_a_new_setting_needs_only_the_generator(tmp_path):
    proto = proto_with_settings(tmp_path, "// A made-up wait.\noptional uint64 cool_off_ms = 1000;")
    package = tmp_path / "latchq"
    shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    native = Path(latchq._native.__file__)
    (package / native.name).symlink_to(native)
    ran = generate(proto, package)
    assert ran.returncode == 0, ran.stderr
    subprocess.run([sys.executable, "-c", USES_THE_NEW_SETTING], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("field", "complaint"),
    [("uint32 weight = 1000;", "weight must be optional"), ("Hold guard = 1000;", "guard: add a conversion")],
)
def test_a_setting_outside_the_conventions_is_refused(tmp_path, field, complaint):
    ran = generate(proto_with_settings(tmp_path, field), tmp_path)
    assert ran.returncode == 1 and complaint in ran.stderr
    assert not list(tmp_path.glob("*.py"))
