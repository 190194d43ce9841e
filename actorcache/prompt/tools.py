"""Tools as callers have them: dicts, or an MCP SDK's objects."""

from collections.abc import Mapping
from typing import Any


def plain(value: Any) -> dict[str, Any]:
    """A mapping or a pydantic model as a dict, under the names that it has on the wire."""
    if isinstance(value, Mapping):
        return value if type(value) is dict else dict(value)
    if hasattr(value, "model_dump"):
        return dict(value.model_dump(mode="json", by_alias=True, exclude_none=True))
    raise TypeError(f"expected a dict or an MCP SDK object, not a {type(value).__name__}")


def as_dict(tool: Any) -> dict[str, Any]:
    fields = plain(tool)
    if not isinstance(fields.get("name"), str):
        raise TypeError(f"a tool needs a 'name'; this one has {sorted(map(str, fields))}")
    return fields
