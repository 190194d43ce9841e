"""The syntax of tags and paths with holes, such as `user:{user_id}` or `/srv/{folder}/**`."""

import re
from typing import Any, NamedTuple

_HOLE = re.compile(r"\{([^{}]*)\}")
_FIELD = re.compile(r"\{([\w.-]+)\}")  # An argument may well have braces of its own, as JSON does.


class Hole(NamedTuple):
    field: str  # A dotted path into the arguments, or into the result after `result.`.
    is_path: bool  # It has the filter `|path`, so its value names a file.


class Syntax(NamedTuple):
    family: str
    parts: list[str | Hole]
    wild: bool  # It names a whole family, or tools by a glob.


def is_glob(name: str) -> bool:
    return any(character in name for character in "*?[")


def parse_tag(text: str, *, write: bool) -> Syntax:
    """Raises ValueError, in words for the user, if a read or a `write` can't have this tag."""
    family, _, value = text.partition(":")
    if not re.fullmatch(r"[^\s{}*?\[]+", family):
        raise ValueError(f"tag {text!r} must start with a plain name, as in 'user:{{user_id}}'")
    parts = _HOLE.split(value)
    literal = "".join(parts[::2])
    if "{" in literal or "}" in literal:
        raise ValueError(f"tag {text!r} has a brace without its pair")
    wild = is_glob(literal) if family == "tool" else "*" in literal
    if wild and not write:
        raise ValueError(f"tag {text!r} has a wildcard, which only `invalidates` may use")
    if wild and (len(parts) > 1 or (family != "tool" and value != "*")):
        raise ValueError(
            f"tag {text!r} can't be matched in part; '{family}:*' drops its whole family"
        )
    if family == "tool" and not write:
        raise ValueError(f"tag {text!r}: every entry carries its own tool's tag; use another")
    return Syntax(family, [_hole(text, p) if n % 2 else p for n, p in enumerate(parts)], wild)


def parse_dependency(text: str) -> tuple[list[str | Hole], bool]:
    """The parts of a path in `depends_on`, and whether it means the whole tree below it."""
    path = text.removesuffix("/**")
    parts = _HOLE.split(path or "/")
    literal = "".join(parts[::2])
    if "{" in literal or "}" in literal:
        raise ValueError(f"path {text!r} has a brace without its pair")
    if "*" in literal or "\0" in literal:
        raise ValueError(f"path {text!r} is no plain path; only '/**' at its end means a tree")
    holes = [_hole(text, part) for part in parts[1::2]]
    if any(hole.field.startswith("result.") for hole in holes):
        raise ValueError(f"path {text!r} is checked before the tool runs, so it has no result")
    pieces = [holes[n // 2] if n % 2 else part for n, part in enumerate(parts)]
    return [piece for piece in pieces if piece], path != text


def parse_argument(value: object) -> list[Any]:
    """The parts of an argument in `prefetch`. Anything but a text with holes stands as it is."""
    if not isinstance(value, str) or not _FIELD.search(value):
        return [value]
    parts = _FIELD.split(value)
    return [_hole(value, p) if n % 2 else p for n, p in enumerate(parts) if p or n % 2]


def _hole(template: str, text: str) -> Hole:
    path, bar, name = (part.strip() for part in text.partition("|"))
    if not all(path.split(".")):
        raise ValueError(f"{template!r} needs an argument's name between its braces")
    if bar and name != "path":
        raise ValueError(f"{template!r} has an unknown filter {name!r}; the only one is 'path'")
    return Hole(path, bool(bar))
