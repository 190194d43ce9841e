"""Rewrite an input schema into a shape that a provider accepts.

These functions change the schema in place, so they are given a copy.
"""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple
from urllib.parse import unquote

from actorcache.prompt.objects import Json

COMBINATORS = ("anyOf", "oneOf", "allOf")
# The keywords that hold schemas. Any other holds data, which may only look like a schema.
_HOLD_SCHEMAS = (
    *COMBINATORS,
    *("items", "prefixItems", "contains", "additionalProperties", "not", "if", "then", "else"),
)
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def spell_out(schema: Json) -> None:
    """Add the empty `properties` and `items` that OpenAI insists on. The meaning stays the same."""
    if schema.get("properties") is None:
        schema["properties"] = {}
    for part in _parts(schema):
        if "array" in _listed(part.get("type")):
            part.setdefault("items", {})


def flatten(schema: Json, keywords: list[str]) -> None:
    """Remove these keywords from the top level, and list there the arguments that they describe.

    Every argument of every branch is offered, and one is required only if each valid call has it.
    What is lost is which arguments go together.
    """
    arguments = _arguments(schema, schema, frozenset())
    removed = {keyword: schema.pop(keyword) for keyword in keywords}
    schema.pop("discriminator", None)
    schema["properties"] = deepcopy(arguments.properties)
    if arguments.required:
        schema["required"] = arguments.required
    for keyword in COMBINATORS:
        if keyword in removed:
            _keep_if_referred_to(schema, keyword, removed[keyword])


class _Arguments(NamedTuple):
    properties: Json
    required: list[str]


def _arguments(part: Json, root: Json, inside: frozenset[int]) -> _Arguments:
    """What a part says of the arguments, with its branches. A part may refer back to itself."""
    if id(part) in inside:
        return _Arguments({}, [])
    inside |= {id(part)}

    def of_each(branches: Any) -> list[_Arguments]:
        return [_arguments(one, root, inside) for one in _listed(branches) if _is_object(one)]

    own = _Arguments(_named(part.get("properties")), _listed(part.get("required")))
    always = [own, *of_each(_target(part.get("$ref"), root)), *of_each(part.get("allOf"))]
    declared = {name for one in always for name in one.properties}
    for keyword in ("anyOf", "oneOf"):
        if branches := of_each(part.get(keyword)):
            always.append(_either(branches, declared))
    required = dict.fromkeys(name for one in always for name in one.required)
    return _Arguments(_merged(always, "allOf"), list(required))


def _either(branches: list[_Arguments], declared: set[str]) -> _Arguments:
    """An argument that is `declared` for every call is narrowed only if each branch narrows it."""
    properties = {
        name: schema
        for name, schema in _merged(branches, "anyOf").items()
        if name not in declared or all(name in one.properties for one in branches)
    }
    required = [n for n in branches[0].required if all(n in one.required for one in branches)]
    return _Arguments(properties, required)


def _merged(parts: list[_Arguments], keyword: str) -> Json:
    """The properties of all the parts. Those that differ under one name are joined by `keyword`."""
    found: dict[str, dict[str, Any]] = {}
    for part in parts:
        for name, schema in part.properties.items():
            found.setdefault(name, {})[repr(schema)] = schema  # `==` takes 1 for true.
    distinct = {name: list(schemas.values()) for name, schemas in found.items()}
    return {name: {keyword: each} if each[1:] else each[0] for name, each in distinct.items()}


def _keep_if_referred_to(schema: Json, keyword: str, branches: Any) -> None:
    """Some generators share a schema by pointing into a branch, which then needs a new home."""
    old = f"#/{keyword}/"
    if not any(str(part.get("$ref")).startswith(old) for part in _parts(schema)):
        return
    schema["$defs"] = _named(schema.get("$defs")) | {f"_{keyword}": {keyword: branches}}
    for part in _parts(schema):
        if str(part.get("$ref")).startswith(old):
            part["$ref"] = f"#/$defs/_{keyword}{part['$ref'][1:]}"


def _target(reference: Any, root: Json) -> Any:
    """What a `$ref` points to, or None if that is not in this schema."""
    if isinstance(reference, str) and reference.startswith("#/"):
        with suppress(LookupError, TypeError, ValueError):
            found: Any = root
            for step in unquote(reference).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                found = found[int(key) if isinstance(found, list) else key]
            return found
    return None


def _parts(schema: Any) -> Iterator[Json]:
    """A schema and every schema within it."""
    if isinstance(schema, dict):
        yield schema
        inner = [_listed(schema.get(key)) for key in _HOLD_SCHEMAS]
        inner += [list(_named(schema.get(key)).values()) for key in _HOLD_NAMED_SCHEMAS]
        for parts in inner:
            for part in parts:
                yield from _parts(part)


def _is_object(schema: Any) -> bool:
    return isinstance(schema, dict) and "object" in _listed(schema.get("type", "object"))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _named(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
