"""How each provider spells a tool and a cache marker."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
# A tool's name, description and options; its input schema; its marker's lifetime, if it has one.
Spec = tuple[Json, Json, str | None]


@dataclass(frozen=True, slots=True)
class Provider:
    write: Callable[[list[Spec]], list[Json]]
    names: re.Pattern[str]
    options: tuple[str, ...]
    marker: str | None = None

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
            if (marker := fields.get(self.marker)) is not None:
                yield dict(marker).get("ttl") or "5m"
            # Only these hold blocks. A tool call's input is data, even if it looks like a marker.
            for key in ("system", "messages", "content", "source", "tool_references"):
                yield from self.lifetimes(fields.get(key))


def _anthropic(specs: list[Spec]) -> list[Json]:
    wire = []
    for fields, schema, ttl in specs:
        wire.append({**fields, "input_schema": schema})
        if ttl:
            wire[-1]["cache_control"] = {"type": "ephemeral", "ttl": ttl}
    return wire


def _bedrock(specs: list[Spec]) -> list[Json]:
    wire: list[Json] = []
    for fields, schema, ttl in specs:
        wire.append({"toolSpec": {**fields, "inputSchema": {"json": schema}}})
        if ttl:
            wire.append({"cachePoint": {"type": "default", "ttl": ttl}})
    return wire


def _openai_chat(specs: list[Spec]) -> list[Json]:
    return [
        {"type": "function", "function": {**fields, "parameters": schema}}
        for fields, schema, _ in specs
    ]


def _openai_responses(specs: list[Spec]) -> list[Json]:
    # This API requires `strict`, and few MCP schemas keep to the strict subset.
    return [
        {"type": "function", **fields, "strict": fields.get("strict", False), "parameters": schema}
        for fields, schema, _ in specs
    ]


def _gemini(specs: list[Spec]) -> list[Json]:
    # `parameters` takes only a subset of OpenAPI, which has no `$schema` or `const`.
    functions = [{**fields, "parameters_json_schema": schema} for fields, schema, _ in specs]
    return [{"function_declarations": functions}] if functions else []


OPTIONS = ("strict", "defer_loading")
_NAMES = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ANTHROPIC = Provider(_anthropic, re.compile(r"[a-zA-Z0-9_-]{1,128}"), OPTIONS, "cache_control")
_GEMINI = Provider(_gemini, re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"), ())

BY_NAME = {
    "anthropic": _ANTHROPIC,
    "vertex_anthropic": _ANTHROPIC,
    "bedrock": Provider(_bedrock, _NAMES, ("strict",), "cachePoint"),
    "openai_chat": Provider(_openai_chat, _NAMES, ("strict",)),
    "openai_responses": Provider(_openai_responses, _NAMES, OPTIONS),
    "gemini": _GEMINI,
    "vertex_gemini": _GEMINI,
}
PROVIDERS = tuple(BY_NAME)
