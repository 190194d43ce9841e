"""Turn the tool objects of SDKs and agent frameworks into dicts.

No framework is loaded here on a guess: whoever holds one of its objects has imported it already.
"""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

Json = dict[str, Any]
# The options that keep their meaning from one provider to another.
OPTIONS = ("strict", "defer_loading")


def plain(value: Any) -> Json:
    """A mapping or a pydantic model as a dict, under the names that it has on the wire."""
    if isinstance(value, Mapping):
        return value if type(value) is dict else dict(value)
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return dict(value.model_dump(mode="json", by_alias=True, exclude_none=True))
    raise TypeError(
        f"expected a dict, or an object of an SDK or a framework, not a {type(value).__name__}"
    )


def is_a(value: object, module: str, *classes: str) -> bool:
    """Like `isinstance`, but it does not import the module."""
    found = sys.modules.get(module)
    return any(isinstance(value, getattr(found, name, ())) for name in classes)


def as_dicts(tools: Iterable[Any]) -> list[Json]:
    return [tool if type(tool) is dict else _as_dict(tool) for tool in tools]


def _as_dict(tool: Any) -> Json:
    if is_a(tool, "langchain_core.tools.base", "BaseTool"):
        return _from_langchain(tool)
    if is_a(tool, "pydantic_ai", "Tool", "ToolsetTool"):
        return _from_pydantic_ai(tool.tool_def)
    if is_a(tool, "pydantic_ai", "ToolDefinition"):
        return _from_pydantic_ai(tool)
    if is_a(tool, "pydantic_ai.native_tools", "AbstractNativeTool"):
        return {"name": tool.unique_id, "pydantic_ai": to_jsonable_python(tool)}
    if _is_of_agents_sdk(tool):
        return _from_agents_sdk(tool)
    if hasattr(tool, "to_mcp_tool"):  # A tool of a FastMCP server.
        return plain(tool.to_mcp_tool())
    if hasattr(tool, "to_dict") and not hasattr(tool, "model_dump"):  # Anthropic's `@beta_tool`.
        return plain(tool.to_dict())
    return plain(tool)


def _from_langchain(tool: Any) -> Json:
    from langchain_core.utils.function_calling import convert_to_openai_tool

    extras = tool.extras or {}
    options = {key: extras[key] for key in (*OPTIONS, "cache_control") if key in extras}
    return convert_to_openai_tool(tool) | options


def _from_pydantic_ai(definition: Any) -> Json:
    return {
        "name": definition.name,
        "description": definition.description,
        "inputSchema": definition.parameters_json_schema,
        "strict": definition.strict,
        "defer_loading": definition.defer_loading or None,
    }


def _is_of_agents_sdk(tool: object) -> bool:
    modules = {kind.__module__ for kind in type(tool).__mro__}
    return not modules.isdisjoint({"agents.tool", "agents.handoffs"})


def _from_agents_sdk(tool: Any) -> Json:
    """The tool as the SDK sends it to the Responses API."""
    from agents import Handoff
    from agents.models.openai_responses import Converter

    # The public `convert_tools` judges a whole list, and refuses some tools when they are alone.
    if isinstance(tool, Handoff):
        return dict(Converter._convert_handoff_tool(tool))
    entry = dict(Converter._convert_tool(tool)[0])
    if not (namespace := getattr(tool, "_tool_namespace", None)):
        return entry
    description = tool._tool_namespace_description or ""
    return {"type": "namespace", "name": namespace, "description": description, "tools": [entry]}
