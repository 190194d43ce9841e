"""Read a list of tools, in MCP's form or in any provider's.

A function is taken apart, so that it can be written for any provider. A built-in tool, such as a
web search, means something only to its own provider, and is kept whole.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic.alias_generators import to_snake

from actorcache.prompt.objects import OPTIONS, Json, as_dicts, plain

DECLARATIONS = "function_declarations"
_ANTHROPIC_TYPES = re.compile(r".+_\d{8}|tool_search_tool_.+|mcp_toolset")
_GEMINI_KINDS = {
    *(DECLARATIONS, "code_execution", "computer_use", "enterprise_web_search", "exa_ai_search"),
    *("file_search", "google_maps", "google_search", "google_search_retrieval", "mcp_servers"),
    *("parallel_ai_search", "retrieval", "url_context"),
}
# An MCP tool that was dumped without its aliases looks like Anthropic's, but for these.
_MCP_FIELDS = ("title", "annotations", "icons", "meta", "execution", "output_schema")


@dataclass(eq=False, slots=True)
class Definition:
    """One tool. Its parts are still the caller's own objects, so they must not be changed."""

    name: str
    form: str  # "mcp", or the provider or framework in whose form it came.
    entry: Json  # All that was given for it.
    fields: Json  # Its description, its options and its marker.
    schema: Any = None
    is_builtin: bool = False


def read(tools: Iterable[Any]) -> list[Definition]:
    found: list[Definition] = []
    for entry in as_dicts(tools):
        if entry.keys() == {"cachePoint"} and found:  # Bedrock's marker follows its tool.
            found[-1].entry = found[-1].entry | entry
            found[-1].fields["cache_control"] = plain(entry["cachePoint"]) | {"type": "ephemeral"}
        elif entry and "name" not in entry and {to_snake(str(k)) for k in entry} <= _GEMINI_KINDS:
            found += _read_gemini(_in_snake_case(entry))
        else:
            found.append(_read(entry))
    return found


def _read(entry: Json) -> Definition:
    kind = entry.get("type")
    if "inputSchema" in entry:
        return _mcp(entry)
    if "input_schema" in entry:
        fields = _without(entry, *_MCP_FIELDS)
        return _function("anthropic", entry, fields, "input_schema")
    if "function" in entry:
        fields = _without(entry, "function") | plain(entry["function"])
        return _function("openai_chat", entry, fields, "parameters")
    if kind == "function":
        return _function("openai_responses", entry, entry, "parameters")
    if "toolSpec" in entry:
        fields = plain(entry["toolSpec"])
        schema = plain(fields.get("inputSchema", {})).get("json")
        return _function("bedrock", entry, fields | {"inputSchema": schema}, "inputSchema")
    if "systemTool" in entry:
        return _builtin("bedrock", entry, _name(plain(entry["systemTool"])))
    if kind == "custom" and "custom" in entry:
        return _builtin("openai_chat", entry, _name(plain(entry["custom"])))
    if isinstance(kind, str):
        form = "anthropic" if _ANTHROPIC_TYPES.fullmatch(kind) else "openai_responses"
        server = entry.get("mcp_server_name") or entry.get("server_label")
        return _builtin(form, entry, entry.get("name") or (f"{kind}:{server}" if server else kind))
    if "parameters" in entry:  # An OpenAI function without its wrapper.
        return _function("openai_chat", entry, entry, "parameters")
    if "pydantic_ai" in entry:
        return _builtin("pydantic_ai", entry, _name(entry))
    return _mcp(entry)


def _read_gemini(group: Json) -> Iterator[Definition]:
    for kind, settings in group.items():
        if kind != DECLARATIONS:
            yield _builtin("gemini", {kind: settings}, kind)
            continue
        for fields in map(_in_snake_case, settings):
            entry = {DECLARATIONS: [fields]}
            if "parameters" in fields:  # That is Gemini's own dialect, and not JSON Schema.
                yield _builtin("gemini", entry, _name(fields))
            else:
                yield _function("gemini", entry, fields, "parameters_json_schema")


def _mcp(entry: Json) -> Definition:
    """The rest of an MCP tool, such as its hints and icons, is meant for the client."""
    fields = {key: entry.get(key) for key in ("description", *OPTIONS, "cache_control")}
    return Definition(_name(entry), "mcp", entry, fields, entry.get("inputSchema"))


def _function(form: str, entry: Json, fields: Json, schema_key: str) -> Definition:
    schema = fields.get(schema_key)
    rest = _without(fields, "name", "type", schema_key)
    return Definition(_name(fields), form, entry, rest, {} if schema is None else schema)


def _builtin(form: str, entry: Json, name: str) -> Definition:
    return Definition(name, form, entry, dict(entry), is_builtin=True)


def _name(fields: Json) -> str:
    if not isinstance(name := fields.get("name"), str):
        raise TypeError(f"a tool needs a 'name'; this one has {sorted(map(str, fields))}")
    return name


def _without(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}


def _in_snake_case(fields: Mapping[str, Any]) -> Json:
    """Gemini takes each of its keys in two spellings."""
    return {to_snake(key): value for key, value in plain(fields).items() if value is not None}
