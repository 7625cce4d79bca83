"""From what the native layer returns to the classes in `results`.

The native layer gives a message as a dict with the API's field names. A class's type hints say what to make of each.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

_T = TypeVar("_T")

_EPOCH = datetime.fromtimestamp(0, timezone.utc)
_UNITS: dict[str, Callable[[int], object]] = {
    "_unix_ms": lambda count: _EPOCH + timedelta(milliseconds=count),
    "_ms": lambda count: timedelta(milliseconds=count),
    "_us": lambda count: timedelta(microseconds=count),
}
_fields_of: Callable[[type], dict[str, Any]] = functools.cache(get_type_hints)


def decode(kind: type[_T], wire: Mapping[str, Any]) -> _T:
    """Makes one of the classes in `results` from the native layer's dict. A field that it lacks takes its default."""
    # By name, since `results` imports this module.
    if kind.__name__ == "StoredMessage":
        wire = {**wire, **wire["message"], "key": wire["message"]["key"] or None}
    fields = {}
    for name, hint in _fields_of(kind).items():
        if name in wire:
            fields[name] = _value(hint, wire[name])
        elif unit := next((unit for unit in _UNITS if name + unit in wire), None):
            count = wire[name + unit]
            fields[name] = None if count is None else _UNITS[unit](count)
    return kind(**fields)


def _value(hint: Any, value: Any) -> Any:
    options = get_args(hint)
    if type(None) in options:
        is_unset_enum = get_origin(options[0]) is Literal and value == "unspecified"
        return None if value is None or is_unset_enum else _value(options[0], value)
    if get_origin(hint) is list:
        return [_value(options[0], item) for item in value]
    return decode(hint, value) if isinstance(hint, type) and is_dataclass(hint) else value
