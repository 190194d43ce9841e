"""How each provider spells a tool and a cache marker, and what it refuses."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from actorcache.prompt.objects import OPTIONS, Json
from actorcache.prompt.schemas import COMBINATORS
from actorcache.prompt.tools import DECLARATIONS

# The fields of a request that lead to blocks. A tool call's input is not one of them: it is data,
# even if it looks like a marker.
_HOLD_BLOCKS = (
    *("system", "messages", "extra_body", "content", "source"),
    *("tool_references", "tool_changes", "tool", "definition"),
)


@dataclass(frozen=True, slots=True)
class Provider:
    form: str  # Two providers with one form take each other's tools as they are.
    write: Callable[[Json, Json], Json]  # From a function's fields and its schema to its entry.
    names: re.Pattern[str]
    options: tuple[str, ...]
    marker: str | None = None
    refused_at_top: tuple[str, ...] = ()  # The keywords that a schema may have only further down.
    needs_empty_keywords: bool = False

    def refusal(self, request: Mapping[str, Any]) -> str | None:
        """Why no tool of this request can carry a marker, if none can."""
        if self.marker is None:
            return "this provider takes no marker on a tool and caches prefixes by itself"
        if self.marker == "cachePoint" and "amazon.nova" in str(request.get("modelId")):
            return "Nova models refuse a cachePoint among tools"
        return None

    def lifetimes(self, part: Any) -> Iterator[str]:
        """The lifetime of each marker in a request, or in a part of one."""
        if isinstance(part, Iterator):
            raise TypeError("counting the request's markers would use up an iterator; pass a list")
        if isinstance(part, list | tuple):
            for item in part:
                yield from self.lifetimes(item)
        elif isinstance(part, Mapping) or hasattr(part, "model_dump"):
            fields = dict(part)
            if marker := fields.get(self.marker):  # The SDK's `omit` is false, like None.
                yield dict(marker).get("ttl") or "5m"
            for key in _HOLD_BLOCKS:
                yield from self.lifetimes(fields.get(key))

    def marked(self, entry: Json, ttl: str) -> list[Json]:
        """What stands in the list for a tool with a marker."""
        if self.marker == "cache_control":
            return [entry | {"cache_control": {"type": "ephemeral", "ttl": ttl}}]
        # Five minutes is the default, and Bedrock's older models refuse a `ttl` of any value.
        return [entry, {"cachePoint": {"type": "default"} | ({} if ttl == "5m" else {"ttl": ttl})}]


def grouped(entries: list[Json]) -> list[Json]:
    """Put Gemini's functions into one entry, and so the tools of each of OpenAI's namespaces."""
    wire: list[Json] = []
    groups: dict[str | None, Json] = {}
    for entry in entries:
        members = "tools" if entry.get("type") == "namespace" else DECLARATIONS
        if members in entry and (first := groups.setdefault(entry.get("name"), entry)) is not entry:
            first[members] += entry[members]
        else:
            wire.append(entry)
    return wire


def _anthropic(fields: Json, schema: Json) -> Json:
    return {**fields, "input_schema": schema}


def _bedrock(fields: Json, schema: Json) -> Json:
    return {"toolSpec": {**fields, "inputSchema": {"json": schema}}}


def _openai_chat(fields: Json, schema: Json) -> Json:
    return {"type": "function", "function": {**fields, "parameters": schema}}


def _openai_responses(fields: Json, schema: Json) -> Json:
    # This API requires `strict`, and few MCP schemas keep to the strict subset.
    strict = fields.get("strict", False)
    return {"type": "function", **fields, "strict": strict, "parameters": schema}


def _gemini(fields: Json, schema: Json) -> Json:
    # `parameters` takes only a subset of OpenAPI, which has no `$schema` or `const`.
    return {DECLARATIONS: [{**fields, "parameters_json_schema": schema}]}


_NAMES = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ANTHROPIC = Provider(
    "anthropic",
    _anthropic,
    re.compile(r"[a-zA-Z0-9_-]{1,128}"),
    OPTIONS,
    marker="cache_control",
    refused_at_top=COMBINATORS,
)
_GEMINI = Provider("gemini", _gemini, re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"), ())
_OPENAI: Json = {
    # OpenAI wants the `properties` at the top, so they can't stay behind a `$ref` either.
    "refused_at_top": (*COMBINATORS, "enum", "const", "not", "$ref"),
    "needs_empty_keywords": True,
}

PROVIDERS = {
    "anthropic": _ANTHROPIC,
    "vertex_anthropic": _ANTHROPIC,
    "bedrock": Provider(
        "bedrock", _bedrock, _NAMES, ("strict",), marker="cachePoint", refused_at_top=COMBINATORS
    ),
    "openai_chat": Provider("openai_chat", _openai_chat, _NAMES, ("strict",), **_OPENAI),
    "openai_responses": Provider("openai_responses", _openai_responses, _NAMES, OPTIONS, **_OPENAI),
    "gemini": _GEMINI,
    "vertex_gemini": _GEMINI,
}
