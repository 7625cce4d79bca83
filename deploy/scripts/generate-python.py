#!/usr/bin/env python3
"""Generates the Python package's result classes and `set_queue` from proto/latchq/v1.

Run deploy/scripts/test-tools once, and then after each change to a .proto file:

    .deps/python/bin/python deploy/scripts/generate-python.py

A message's fields become a frozen dataclass's, in the same order and with their comments as docs:

    uint64 backoff_ms, uint64 wait_time_us    backoff: timedelta, wait_time: timedelta
    uint64 since_unix_ms                      since: datetime
    Role role                                 role: Literal["leader", ...]
    optional uint64 lag, Cpu cpu              lag: int | None, cpu: Cpu | None
    repeated Hold holds                       holds: list[Hold]

The tables below hold the exceptions. `latchq._decoding` follows the same conventions when it fills the classes.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2  # type: ignore[import-untyped]

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "client/python/latchq"
COMMAND = ".deps/python/bin/python deploy/scripts/generate-python.py"
LINE_LENGTH = 120

# The messages that calls return. Every message that these contain gets a class too.
RETURNED = [
    "ResumeResponse",
    "PauseResponse",
    "LatchEvent",
    "Queue",
    "StoredMessage",
    "DeadGroup",
    "Topic",
    "Pool",
    "GetStatusResponse",
    "DiagnoseResponse",
]
RENAMED = {
    "ResumeResponse": "Resumed",
    "PauseResponse": "Paused",
    "GetStatusResponse": "Status",
    "DiagnoseResponse": "Diagnosis",
}

# The remaining tables use Python's names for classes and fields.

# Classes with methods, which they inherit from `latchq._result_methods`.
BASES = {"Target": "TargetMethods"}
# Enums whose Literal has a name.
ALIASES = ["DeadReason"]
# Fields that a class takes from another message.
BORROWED = {
    "Paused": ("PauseRequest", ["hold"]),
    "StoredMessage": ("Message", ["body", "key", "headers", "priority"]),
}
OMITTED = {
    "Drain.released",
    "Node.purged",
    "Paused.revision",
    "Pool.override",
    "PoolHandler.override",
    "StoredMessage.message",
}
# Fields that the API lets be absent, and that a node always sends.
NEVER_NONE = {
    "Latch.target",
    "LatchEvent.target",
    "Queue.settings",
    "QueueSettings.backoff",
    "QueueSettings.dedup_window",
    "QueueSettings.max_attempts",
    "QueueSettings.max_backoff",
}
TYPES = {
    "Finding.kind": "str",
    "StoredMessage.key": "str | None",
    "StoredMessage.reason": "DeadReason | None",
}
# The first fields of a class whose positional order is not its message's.
ORDER = {
    "Node": "name role address term applied lag",
    "Paused": "hold",
    "Pool": "name attached limits use cpu",
    "PoolHandler": "consumer queue latches limits",
    "PoolUse": "configured size busy peak peak_busy",
    "StoredMessage": "id body key headers priority",
}
# The fields after this one have defaults. List a released class here when it gains a field, so that code that
# constructs it, such as a user's test, keeps working.
LAST_REQUIRED = {
    "Diagnosis": "omitted",
    "Node": "certificate_expires",
    "QueueSettings": "dedup_window",
    "Rate": "count",
    "Status": "disk_low",
    "Target": "kind",
    "Topic": "name",
}
DEFAULTS = {"Rate.per": "timedelta(seconds=1)"}
# In place of comments that would mislead in Python, or leave something out.
DOCS = {
    "Paused.drain": "None if the pause did not wait.",
    "Paused.hold": "The hold's name.",
    "QueueSettings": "A queue's settings. None is no limit.",
    "StoredMessage.key": "Messages with one key run one at a time, in publish order.",
    "StoredMessage.reason": "None unless it is a dead letter.",
    "Topic": 'A topic, and the queues that are subscribed to it. To publish, its name is enough: `Topic("events")`.',
}

# The longer suffix comes first, since it ends with the shorter.
UNITS = {"_unix_ms": "datetime", "_ms": "timedelta", "_us": "timedelta"}
SCALARS = {"bool": "bool", "bytes": "bytes", "double": "float", "float": "float", "string": "str"}
ZEROS = {"bool": "False", "bytes": 'b""', "float": "0.0", "int": "0", "str": '""', "timedelta": "timedelta(0)"}

HEADER = f"""\
# Generated from proto/latchq/v1. Do not edit. To regenerate it, run:
#     {COMMAND}
"""

RESULTS = '''\
"""What the calls return. Fields are named as in the `.proto` files, less any unit. What is absent there is None."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from ._decoding import decode as decode  # noqa: PLC0414 (the alias exports it)
from ._result_methods import {bases}

{definitions}
'''

SET_QUEUE = '''\
"""The call whose keywords are the fields of QueueSettings."""

from __future__ import annotations

{imports}from ._arguments import Duration, millis, rate_limit
from ._connection import Connection
from ._steps import Steps, call
from .results import Queue, Rate, decode


# It has the name of its subclass in `_queue_calls`, since Python puts that name in the error for a misspelt keyword.
class QueueCalls(Connection):
    @call
    def set_queue(self, name: str, *, {parameters},) -> Steps[Queue]:
        """Changes the settings that are given, and makes the queue if need be. Zero clears a limit.

        `rate` is a number of deliveries for each second, or a `Rate`.

{docs}
        """
        settings = {{{entries},}}
        return decode(Queue, (yield self._call("set_queue", name=name, settings=settings)))
'''


@dataclass(frozen=True)
class Field:
    """A message's field, as Python sees it."""

    name: str
    # The suffix that its name has in the API, or "".
    unit: str
    hint: str
    doc: str
    # The message that it holds, alone or in a list, or "".
    message: str
    # The enum that it holds, or "".
    enum: str


class Api:
    """The messages and enums of the .proto files, by name."""

    def __init__(self, proto: Path) -> None:
        self._messages: dict[str, Any] = {}
        self._enums: dict[str, Any] = {}
        # By "Message", "Message.field", "Enum" or "Enum.VALUE".
        self._comments: dict[str, str] = {}
        for file in compile_descriptors(proto):
            # A location's path is the field numbers and indexes that lead to it in the file's descriptor.
            comments = {tuple(place.path): place.leading_comments for place in file.source_code_info.location}
            for index, message in enumerate(file.message_type):
                self._messages[message.name] = message
                path = (file.MESSAGE_TYPE_FIELD_NUMBER, index)
                self._comments[message.name] = comments[path]
                for position, field in enumerate(message.field):
                    field_path = (*path, message.FIELD_FIELD_NUMBER, position)
                    self._comments[f"{message.name}.{field.name}"] = comments[field_path]
            for index, enum in enumerate(file.enum_type):
                self._enums[enum.name] = enum
                path = (file.ENUM_TYPE_FIELD_NUMBER, index)
                self._comments[enum.name] = comments[path]
                for position, value in enumerate(enum.value):
                    value_path = (*path, enum.VALUE_FIELD_NUMBER, position)
                    self._comments[f"{enum.name}.{value.name}"] = comments[value_path]

    def comment(self, name: str) -> str:
        return " ".join(self._comments[name].split())

    def words(self, enum: str) -> dict[str, str]:
        """Each value's word and comment. ROLE_LEADER is "leader", and the unspecified value is left out."""
        prefix = re.sub(r"(?<=.)(?=[A-Z])", "_", enum).upper() + "_"
        return {
            value.name.removeprefix(prefix).lower(): self.comment(f"{enum}.{value.name}")
            for value in self._enums[enum].value
            if value.number != 0
        }

    def literal(self, enum: str) -> str:
        words = ", ".join(f'"{word}"' for word in self.words(enum))
        return f"Literal[{words}]"

    def fields(self, message: str) -> list[Field]:
        """A message's fields by convention alone."""
        return [self._field(self._messages[message], field) for field in self._messages[message].field]

    def _field(self, message: Any, field: Any) -> Field:
        full_name = f"{message.name}.{field.name}"
        unit = next((unit for unit in UNITS if field.name.endswith(unit)), "")
        hint = UNITS[unit] if unit else self._type(field)
        held = field.type_name.rpartition(".")[2]
        held_message = held if field.type == field.TYPE_MESSAGE else ""
        held_enum = held if field.type == field.TYPE_ENUM else ""
        map_entries = {nested.name: nested for nested in message.nested_type if nested.options.map_entry}

        if held_message in map_entries:
            key, value = map_entries[held_message].field
            if unit or value.type == value.TYPE_MESSAGE:
                sys.exit(f"{full_name}: latchq._decoding cannot convert the values of a map")
            hint = f"dict[{self._type(key)}, {self._type(value)}]"
            held_message = ""
        elif field.label == field.LABEL_REPEATED:
            if unit:
                sys.exit(f"{full_name}: latchq._decoding cannot convert a list of times")
            hint = f"list[{hint}]"
        elif held_message or field.proto3_optional:
            hint = f"{hint} | None"
        return Field(field.name.removesuffix(unit), unit, hint, self.comment(full_name), held_message, held_enum)

    def _type(self, field: Any) -> str:
        held: str = field.type_name.rpartition(".")[2]
        if field.type == field.TYPE_MESSAGE:
            return RENAMED.get(held, held)
        if field.type == field.TYPE_ENUM:
            return held if held in ALIASES else self.literal(held)
        # Every other scalar is one of protobuf's ten integers.
        return SCALARS.get(field.Type.Name(field.type).removeprefix("TYPE_").lower(), "int")


def compile_descriptors(proto: Path) -> Any:
    sources = sorted(proto.glob("latchq/v1/*.proto"))
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "descriptors.bin"
        options = [f"-I{proto}", "--include_source_info", f"--descriptor_set_out={output}"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options, *sources], check=True)
        return descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file


def class_fields(api: Api, message: str) -> list[Field]:
    """The fields of a message's class, with the exceptions applied."""
    name = RENAMED.get(message, message)
    candidates = api.fields(message)
    if name in BORROWED:
        lender, borrowed = BORROWED[name]
        candidates += [field for field in api.fields(lender) if field.name in borrowed]

    fields = {}
    for field in candidates:
        key = f"{name}.{field.name}"
        if key not in OMITTED:
            hint = field.hint.removesuffix(" | None") if key in NEVER_NONE else field.hint
            fields[field.name] = replace(field, hint=TYPES.get(key, hint), doc=DOCS.get(key, field.doc))
    first = [fields.pop(field_name) for field_name in ORDER.get(name, "").split()]
    return [*first, *fields.values()]


def reachable(api: Api, messages: list[str], seen: set[str]) -> Iterator[str]:
    """These messages and all that they contain, each after its contents."""
    for message in messages:
        if message not in seen:
            seen.add(message)
            yield from reachable(api, [field.message for field in class_fields(api, message) if field.message], seen)
            yield message


def wrap(text: str, indent: str, hanging: str = "") -> str:
    """Makes text safe inside a docstring, and leaves room on each line for the quotes."""
    escaped = text.replace("\\", "\\\\").replace('"""', r"\"\"\"")
    width = LINE_LENGTH - len('""""""')
    return textwrap.fill(
        escaped, width, initial_indent=indent, subsequent_indent=indent + hanging, break_on_hyphens=False
    )


def bullets(items: dict[str, str], indent: str) -> str:
    lines = [f"- `{name}`: {doc}" if doc else f"- `{name}`" for name, doc in items.items()]
    return "\n".join(wrap(line, indent, hanging="  ") for line in lines)


def docstring(text: str, words: dict[str, str], indent: str) -> str:
    body = wrap(text, indent).lstrip()
    if words:
        body += "\n\n" + bullets(words, indent)
    if "\n" in body or body.endswith('"'):
        body += "\n" + indent
    return f'{indent}"""{body}"""'


def default(class_name: str, field: Field) -> str:
    key = f"{class_name}.{field.name}"
    if key in DEFAULTS:
        return DEFAULTS[key]
    if field.hint.endswith(" | None"):
        return "None"
    if field.hint.startswith(("list[", "dict[")):
        return f"field(default_factory={field.hint.partition('[')[0]}, hash=False)"
    if field.hint not in ZEROS:
        sys.exit(f"{key} needs a default: make it optional, or add it to DEFAULTS")
    return ZEROS[field.hint]


def result_class(api: Api, message: str) -> str:
    name = RENAMED.get(message, message)
    base = f"({BASES[name]})" if name in BASES else ""
    lines = ["@dataclass(frozen=True)", f"class {name}{base}:"]
    lines += [docstring(DOCS.get(name, api.comment(message)), {}, "    "), ""]
    has_default = False
    for field in class_fields(api, message):
        assignment = f" = {default(name, field)}" if has_default else ""
        lines.append(f"    {field.name}: {field.hint}{assignment}")
        if field.enum and field.enum not in ALIASES:
            lines.append(docstring(field.doc or api.comment(field.enum), api.words(field.enum), "    "))
        elif field.doc:
            lines.append(docstring(field.doc, {}, "    "))
        if field.name == LAST_REQUIRED.get(name):
            has_default = True
    return "\n".join(lines)


def results_module(api: Api) -> str:
    aliases = [f"{enum} = {api.literal(enum)}\n{docstring(api.comment(enum), api.words(enum), '')}" for enum in ALIASES]
    classes = [result_class(api, message) for message in reachable(api, RETURNED, set())]
    return RESULTS.format(bases=", ".join(sorted(BASES.values())), definitions="\n\n".join(aliases + classes))


@dataclass(frozen=True)
class Keyword:
    """How `set_queue` takes a setting."""

    hint: str
    # The expression that converts it for the native layer.
    value: str


def keyword(api: Api, setting: Field) -> Keyword:
    hint = setting.hint.removesuffix(" | None")
    if hint == setting.hint:
        sys.exit(f"QueueSettings.{setting.name} must be optional, so that a request can leave it as it is")
    if setting.unit == "_ms":
        return Keyword("Duration", f'millis("{setting.name}", {setting.name})')
    if setting.message == "Rate":
        return Keyword("int | Rate", f"rate_limit({setting.name})")
    if setting.unit or setting.message:
        sys.exit(f"QueueSettings.{setting.name}: add a conversion for a {hint} to `keyword` in {Path(__file__).name}")
    return Keyword(api.literal(setting.enum) if setting.enum else hint, setting.name)


def set_queue_module(api: Api) -> str:
    settings = api.fields("QueueSettings")
    parameters = []
    entries = []
    for setting in settings:
        taken = keyword(api, setting)
        parameters.append(f"{setting.name}: {taken.hint} | None = None")
        entries.append(f'"{setting.name}{setting.unit}": {taken.value}')
    return SET_QUEUE.format(
        imports="from typing import Literal\n\n" if any(setting.enum for setting in settings) else "",
        parameters=", ".join(parameters),
        docs=bullets({setting.name: setting.doc for setting in settings}, " " * 8),
        entries=", ".join(entries),
    )


def formatted(source: str) -> str:
    command = [sys.executable, "-m", "ruff", "format", "--config", str(ROOT / ".ruff.toml"), "-"]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--proto", type=Path, default=ROOT / "proto", help="the directory that holds latchq/v1")
    parser.add_argument("--package", type=Path, default=PACKAGE, help="the directory to write the modules to")
    arguments = parser.parse_args()

    api = Api(arguments.proto)
    # Both are made before either is written, so that a failure leaves a package that works.
    modules = {
        "results.py": formatted(HEADER + results_module(api)),
        "_set_queue.py": formatted(HEADER + set_queue_module(api)),
    }
    for name, source in modules.items():
        (arguments.package / name).write_text(source, encoding="utf-8")


if __name__ == "__main__":
    main()
