"""Dotted paths into a call's arguments or its result."""

import dataclasses
from collections.abc import Mapping
from typing import Any

ABSENT: Any = object()


def child(value: Any, name: str) -> Any:
    """A mapping's item, or a dataclass's or a model's field; else ABSENT."""
    if isinstance(value, Mapping):
        return value.get(name, ABSENT)
    if dataclasses.is_dataclass(value):
        return getattr(value, name, ABSENT)
    if hasattr(value, "model_fields_set"):  # Its other attributes may warn, or do worse.
        return vars(value).get(name, (value.model_extra or {}).get(name, ABSENT))
    return ABSENT


def reach(value: Any, path: str) -> Any:
    """The value at a path, or ABSENT. Through a list, it is the list of each item's value."""
    if isinstance(value, list | tuple):
        return [reach(item, path) for item in value]
    if (found := child(value, path)) is not ABSENT or "." not in path:
        return found
    name, _, rest = path.partition(".")
    return reach(child(value, name), rest)
