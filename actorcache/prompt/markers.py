"""Write a list of tools for a provider, and decide which of them get a cache marker.

A request has at most four markers, and its prefix runs tools, system, messages. No 1-hour marker
follows a 5-minute one. A deferred tool carries none. Whatever these rules change is reported.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from actorcache.prompt import schemas
from actorcache.prompt.objects import OPTIONS, Json, plain
from actorcache.prompt.providers import PROVIDERS, grouped
from actorcache.prompt.tools import Definition, read

MODES = ("none", "suffix", "per_spec")
_TTLS = ("5m", "1h")
_BUDGET = 4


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
) -> tuple[list[Any], list[LossyEncode]]:
    """The provider's list of tools, and a warning for each thing that was lost on the way.

    `tools` may be in MCP's form or any provider's, or be a framework's objects. The result holds
    dicts. They are typed `Any` because the SDKs ask for TypedDicts, which no `dict` type satisfies.

    `mode` marks no tool, the last that can be marked ("suffix") or every one ("per_spec").
    `request` is the rest of the provider's request, whose markers count; its own list of tools,
    which the result replaces, is not read. `canonical` sorts the tools and their schemas' keys.
    The input is never changed and shares nothing mutable with the result.
    """
    _choose("provider", provider, PROVIDERS)
    _choose("mode", mode, MODES)
    _choose("ttl", ttl, _TTLS)
    if request is not None and not isinstance(request, Mapping):
        raise TypeError(f"request must be a dict, not a {type(request).__name__}")

    encoder = _Encoder(provider, canonical)
    sent = [tool for tool in read(tools) if encoder.takes(tool)]
    encoder.check_names(sent)
    if canonical:
        sent.sort(key=lambda tool: tool.name)
    markers = encoder.place(sent, mode, ttl, request or {})
    wire = [entry for tool in sent for entry in encoder.entries(tool, markers.get(tool))]
    return grouped(wire), encoder.warnings


class _Encoder:
    """Writes tools for one provider, and collects the warnings."""

    def __init__(self, provider: str, canonical: bool) -> None:
        self._provider, self._target, self._canonical = provider, PROVIDERS[provider], canonical
        self.warnings: list[LossyEncode] = []

    def takes(self, tool: Definition) -> bool:
        if tool.is_builtin and tool.form != self._target.form:
            self._warn(tool, "definition", f"dropped: only {tool.form} can send this tool")
            return False
        return True

    def check_names(self, tools: list[Definition]) -> None:
        """Renaming is left to the caller, who has to route the model's calls by these names."""
        rule = self._target.names
        for tool in tools:
            if not tool.is_builtin and not rule.fullmatch(tool.name):
                raise ValueError(
                    f"{self._provider} refuses the tool name {tool.name!r}; use {rule.pattern}"
                )
        for name, count in Counter(tool.name for tool in tools if _is_called_by_name(tool)).items():
            if count > 1:
                raise ValueError(f"{count} tools are named {name!r}; give each its own name")

    def place(
        self, tools: list[Definition], mode: str, ttl: str, request: Mapping[str, Any]
    ) -> dict[Definition, str]:
        """The lifetime of each marker to send."""
        target = self._target
        later = list(target.lifetimes(request)) if target.marker else []
        if len(later) > _BUDGET:
            raise ValueError(
                f"the request has {len(later)} cache markers; {self._provider} takes {_BUDGET}"
            )

        defers = "defer_loading" in target.options
        deferred = {tool for tool in tools if defers and _is_deferred(tool)}
        own = {tool: lifetime for tool in tools if (lifetime := _own_ttl(tool))}
        picked = tools if mode == "per_spec" else []
        if mode == "suffix":
            picked = ([tool for tool in tools if tool not in deferred] or tools)[-1:]

        # The caller's own markers have the first claim, then the later tools, which cover more.
        kept: dict[Definition, str] = {}
        refusal = target.refusal(request)
        for tool in dict.fromkeys([*reversed(own), *reversed(picked)]):
            if refusal:
                reason = refusal
            elif tool in deferred:
                reason = "a tool with defer_loading cannot carry one"
            elif len(kept) + len(later) == _BUDGET:
                reason = f"a request takes {_BUDGET} markers in all"
            else:
                kept[tool] = own.get(tool, ttl)
                continue
            self._warn(tool, "marker", f"dropped: {reason}")

        hour_follows = "1h" in later
        for tool in reversed(tools):
            if kept.get(tool) == "1h":
                hour_follows = True
            elif tool in kept and hour_follows:
                kept[tool] = "1h"
                self._warn(tool, "ttl", "raised to 1h: a 1h marker follows it")
        return kept

    def entries(self, tool: Definition, ttl: str | None) -> list[Json]:
        if tool.is_builtin:
            entry = self._copy(tool.fields)
            entry.pop("cache_control", None)
        else:
            fields = self._fields(tool)
            entry = self._target.write(fields, self._schema(tool, fields))
        return self._target.marked(entry, ttl) if ttl else [entry]

    def _fields(self, tool: Definition) -> Json:
        """All that is sent of a function but its schema and its marker."""
        given = {key: value for key, value in tool.fields.items() if value is not None}
        for key, kind in (("description", str), *((option, bool) for option in OPTIONS)):
            if key in given and not isinstance(given[key], kind):
                raise TypeError(
                    f"tool {tool.name!r}: {key} must be a {kind.__name__}, not {given[key]!r}"
                )
        given.pop("cache_control", None)
        fields: Json = {"name": tool.name}
        if description := given.pop("description", None):  # Bedrock refuses an empty one.
            fields["description"] = description
        for option in OPTIONS:
            if option in self._target.options and option in given:
                fields[option] = given.pop(option)
            elif given.pop(option, False):
                self._warn(tool, option, f"dropped: {self._provider} has no such field")

        if tool.form != self._target.form:
            for key in given:
                self._warn(tool, key, f"dropped: it is meant for {tool.form}")
            return fields
        if tool.form == "openai_responses":
            fields.setdefault("strict", None)  # Its author left that to the API.
        return {**fields, **self._copy(given)}

    def _schema(self, tool: Definition, fields: Json) -> Json:
        """The schema as the provider takes it. One that is loosened costs `fields` its `strict`."""
        if not isinstance(tool.schema, Mapping) or tool.schema.get("type", "object") != "object":
            raise ValueError(f"tool {tool.name!r} needs an 'inputSchema' that describes an object")
        schema: Json = self._copy({**tool.schema, "type": "object"})
        if refused := [key for key in self._target.refused_at_top if key in schema]:
            schemas.flatten(schema, refused)
            why = f"{self._provider} takes no {' or '.join(refused)} at the top level"
            self._warn(tool, "schema", f"flattened into one object: {why}")
            if fields.get("strict"):
                fields["strict"] = False
                self._warn(tool, "strict", "dropped: a flattened schema is not strict")
        if self._target.needs_empty_keywords:
            schemas.spell_out(schema)
        return schema

    def _copy(self, value: Any) -> Any:
        if isinstance(value, Mapping) or hasattr(value, "model_dump"):
            fields = plain(value)
            keys = sorted(fields) if self._canonical else fields
            return {key: self._copy(fields[key]) for key in keys}
        if isinstance(value, list | tuple):
            return [self._copy(item) for item in value]
        return value

    def _warn(self, tool: Definition, field: str, reason: str) -> None:
        self.warnings.append(LossyEncode(tool.name, field, reason))


def _choose(what: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {what} {value!r}; use one of {', '.join(choices)}")


def _is_called_by_name(tool: Definition) -> bool:
    return not tool.is_builtin or ("name" in tool.entry and tool.entry.get("type") != "namespace")


def _is_deferred(tool: Definition) -> bool:
    """Anthropic's toolsets say this of their members. One that defers any counts as deferred."""
    fields = tool.fields
    members = [fields.get("default_config"), *(fields.get("configs") or {}).values()]
    return any(settings and settings.get("defer_loading") for settings in (fields, *members))


def _own_ttl(tool: Definition) -> str | None:
    """The lifetime of the marker that the tool came with, if it has one."""
    if (marker := tool.fields.get("cache_control")) is None:
        return None
    for ttl in _TTLS:
        if marker == {"type": "ephemeral", "ttl": ttl}:
            return ttl
    if marker == {"type": "ephemeral"}:
        return "5m"
    raise ValueError(
        f"tool {tool.name!r}: cache_control is {marker!r}; "
        "use {'type': 'ephemeral'}, with an optional 'ttl' of '5m' or '1h'"
    )
