"""Which tools get a cache marker, and for how long.

A request has at most four markers, and its prefix runs tools, system, messages. No 1-hour marker
follows a 5-minute one. A deferred tool carries none. Whatever these rules change is reported.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from actorcache.prompt.providers import BY_NAME, OPTIONS, PROVIDERS, Json
from actorcache.prompt.tools import as_dict

MODES = ("none", "suffix", "per_spec")
TTLS = ("5m", "1h")
BUDGET = 4


@dataclass(frozen=True, slots=True)
class LossyEncode:
    """A `field` of a `tool` that is not sent as asked. It is returned, never raised."""

    tool: str
    field: str
    reason: str

    def __str__(self) -> str:
        return f"tool {self.tool!r}: {self.field} {self.reason}"


def encode_tools(
    tools: Iterable[Any],
    provider: str = "anthropic",
    mode: str = "none",
    ttl: str = "5m",
    request: Mapping[str, Any] | None = None,
    canonical: bool = False,
) -> tuple[list[Json], list[LossyEncode]]:
    """MCP tools as the provider's list of tools, and a warning for each thing lost on the way.

    `mode` marks no tool, the last that can be marked ("suffix") or every one ("per_spec").
    `request` is the rest of the provider's request, whose markers count; its own list of tools,
    which the result replaces, is not read. `canonical` sorts the tools and their schemas' keys.
    The input is never changed and shares nothing mutable with the result.
    """
    _choose("provider", provider, PROVIDERS)
    _choose("mode", mode, MODES)
    _choose("ttl", ttl, TTLS)
    if request is not None and not isinstance(request, Mapping):
        raise TypeError(f"request must be a dict, not a {type(request).__name__}")
    specs = [as_dict(tool) for tool in tools]
    _check_names([spec["name"] for spec in specs], provider)
    if canonical:
        specs.sort(key=lambda spec: spec["name"])

    warnings: list[LossyEncode] = []
    markers = _place(specs, provider, mode, ttl, request or {}, warnings)
    entries = [
        (_fields(spec, provider, warnings), _schema(spec, canonical), markers.get(spec["name"]))
        for spec in specs
    ]
    return BY_NAME[provider].write(entries), warnings


def _place(
    specs: list[Json],
    provider: str,
    mode: str,
    ttl: str,
    request: Mapping[str, Any],
    warnings: list[LossyEncode],
) -> dict[str, str]:
    """The lifetime of each marker to send, by the name of its tool."""
    target = BY_NAME[provider]
    later = list(target.lifetimes(request)) if target.marker else []
    if len(later) > BUDGET:
        raise ValueError(f"the request has {len(later)} cache markers; {provider} takes {BUDGET}")

    names = [spec["name"] for spec in specs]
    defers = "defer_loading" in target.options
    deferred = {spec["name"] for spec in specs if defers and spec.get("defer_loading")}
    own = {spec["name"]: _own_ttl(spec) for spec in specs if spec.get("cache_control") is not None}
    picked = names if mode == "per_spec" else []
    if mode == "suffix":
        picked = ([name for name in names if name not in deferred] or names)[-1:]

    # The caller's own markers have the first claim, then the later tools, which cover more.
    kept: dict[str, str] = {}
    refusal = target.refusal(request)
    for name in dict.fromkeys([*reversed(own), *reversed(picked)]):
        if refusal:
            reason = refusal
        elif name in deferred:
            reason = "a tool with defer_loading cannot carry one"
        elif len(kept) + len(later) == BUDGET:
            reason = f"a request takes {BUDGET} markers in all"
        else:
            kept[name] = own.get(name, ttl)
            continue
        warnings.append(LossyEncode(name, "marker", f"dropped: {reason}"))

    hour_follows = "1h" in later
    for name in reversed(names):
        if kept.get(name) == "1h":
            hour_follows = True
        elif name in kept and hour_follows:
            kept[name] = "1h"
            warnings.append(LossyEncode(name, "ttl", "raised to 1h: a 1h marker follows it"))
    return kept


def _choose(what: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"unknown {what} {value!r}; use one of {', '.join(choices)}")


def _check_names(names: list[str], provider: str) -> None:
    # Renaming is left to the caller, who has to route the model's calls by these names.
    rule = BY_NAME[provider].names
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} tools are named {name!r}; give each its own name")
        if not rule.fullmatch(name):
            raise ValueError(f"{provider} refuses the tool name {name!r}; use {rule.pattern}")


def _own_ttl(spec: Json) -> str:
    marker = spec["cache_control"]
    for ttl in TTLS:
        if marker == {"type": "ephemeral", "ttl": ttl}:
            return ttl
    if marker == {"type": "ephemeral"}:
        return "5m"
    raise ValueError(
        f"tool {spec['name']!r}: cache_control is {marker!r}; "
        "use {'type': 'ephemeral'}, with an optional 'ttl' of '5m' or '1h'"
    )


def _fields(spec: Json, provider: str, warnings: list[LossyEncode]) -> Json:
    name = spec["name"]
    for key, kind in (("description", str), *((option, bool) for option in OPTIONS)):
        if spec.get(key) is not None and not isinstance(spec[key], kind):
            raise TypeError(f"tool {name!r}: {key} must be a {kind.__name__}, not {spec[key]!r}")
    fields = {"name": name}
    # Bedrock refuses an empty description.
    if spec.get("description"):
        fields["description"] = spec["description"]
    for option in OPTIONS:
        if option in BY_NAME[provider].options and spec.get(option) is not None:
            fields[option] = spec[option]
        elif spec.get(option):
            warnings.append(LossyEncode(name, option, f"dropped: {provider} has no such field"))
    return fields


def _schema(spec: Json, canonical: bool) -> Json:
    schema = spec.get("inputSchema")
    if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
        raise ValueError(f"tool {spec['name']!r} needs an 'inputSchema' that describes an object")
    copy: Json = _copy({**schema, "type": "object"}, canonical)
    return copy


def _copy(value: Any, sort: bool) -> Any:
    if isinstance(value, Mapping):
        return {key: _copy(value[key], sort) for key in (sorted(value) if sort else value)}
    if isinstance(value, list | tuple):
        return [_copy(item, sort) for item in value]
    return value
