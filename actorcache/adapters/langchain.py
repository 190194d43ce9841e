"""The cache as middleware of a LangChain agent, or as the hooks of LangGraph's `ToolNode`."""

import inspect
import weakref
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from actorcache.adapters.calls import (
    NEEDS_INPUT,
    Adapter,
    Form,
    Tool,
    defaults_in,
    has_own_elicitation,
    validated,
)
from actorcache.adapters.drift import Reporter
from actorcache.adapters.identity import Server
from actorcache.caller import Caller
from actorcache.decorator import Decorators
from actorcache.engine import Answered, Call, CannotPrefetch, Ending, Prefetch, Unfit, Unknown
from actorcache.extras import needs
from actorcache.prompt import PrefixStabilityManager
from actorcache.rules.fields import ABSENT, child, reach

with needs("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import BaseTool
    from langgraph._internal._constants import CONFIG_KEY_RESUMING, CONFIG_KEY_SCRATCHPAD
    from langgraph.prebuilt.tool_node import _get_all_injected_args

__all__ = ["CacheMiddleware", "report_drift"]

_MCP_MODULES = ("langchain.mcp", "langchain_mcp_adapters")
_KEPT = ("name", "additional_kwargs", "response_metadata")  # Of a message, beside its content.


class CacheMiddleware(AgentMiddleware[Any, Any]):
    """Sends an agent's tool calls through a cache.

    Put it last in `middleware`, since the tool hooks that come after it do not run on a hit.
    `caller` gets the `ToolCallRequest` and returns a `Caller`. None says that there is one user.
    """

    def __init__(
        self, cache: Decorators, *, caller: Callable[[ToolCallRequest], Caller | None] | None
    ) -> None:
        super().__init__()
        self._adapter = Adapter("langchain", cache, caller)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        call, form = self._translate(request)
        return self._adapter.run_plainly(call, partial(handler, request), form)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        call, form = self._translate(request)
        return await self._adapter.run(call, partial(handler, request), form)

    def _translate(self, request: ToolCallRequest) -> tuple[Call, Form]:
        asked, bypass = request.tool_call, ""
        arguments, will_run = dict(asked["args"]), request.tool is not None
        if request.tool is None:  # Other middleware may know it, and it may be a write.
            tool, bypass = Tool(asked["name"], None), "unknown tool"
        else:
            tool, schema = _describe(request.tool), _schema_of(request.tool)
            parsed = validated(schema.model, arguments)
            arguments, will_run = arguments if parsed is None else parsed, parsed is not None
            for name, field in schema.from_state.items():
                value = request.state if field is None else child(request.state, field)
                arguments[name] = None if value is ABSENT else value
                if field in (None, "messages") and self._spoils_key(tool, name):
                    bypass = "takes the state"
        if _is_resumed(request):
            bypass = NEEDS_INPUT
        call = self._adapter.call(tool, arguments, request, bypass=bypass, runner=_no_prefetch)
        return call, Form(
            partial(_judge, call.rule.may_write and will_run), partial(_restore, asked["id"])
        )

    def _spoils_key(self, tool: Tool, name: str) -> bool:
        """Whether this argument, which differs in each call, is part of the key. If so, warn."""
        keys = (rule := self._adapter.rule(tool)).keys
        if keys is None or keys.fields is not None or name in keys.ignored:
            return False
        event = "not cached: it takes the agent's state, which differs in each call"
        rule.warn(f"{event}; say what counts with cache_key_fields", argument=name)
        return True


def report_drift(prefix: PrefixStabilityManager | None = None) -> AgentMiddleware[Any, Any]:
    """Middleware that warns when the system prompt or the tools change between model requests.

    Put it after any middleware that changes them. Pass a `prefix` to read the counts from it.
    """
    return _DriftMiddleware(Reporter(prefix))


class _DriftMiddleware(AgentMiddleware[Any, Any]):
    def __init__(self, reporter: Reporter) -> None:
        super().__init__()
        self._reporter = reporter

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Any:
        self._reporter.check(
            lambda: (getattr(request.system_message, "content", ""), request.tools)
        )
        return handler(request)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        return await self.wrap_model_call(request, handler)


def _is_resumed(request: ToolCallRequest) -> bool:
    """Whether a person's answer to an interrupt is waiting, which this tool may be given."""
    settings = reach(request.runtime, "config.configurable")
    if child(settings, CONFIG_KEY_RESUMING) is True:  # This covers the graphs that the tool runs.
        return True
    pad = child(settings, CONFIG_KEY_SCRATCHPAD)
    return pad is not ABSENT and bool(pad.resume or pad.get_null_resume(False) is not None)


def _no_prefetch(prefetch: Prefetch) -> Any:
    raise CannotPrefetch("LangChain can't run a tool without skipping its other middleware")


class _Schema(NamedTuple):
    properties: Mapping[str, Any]
    from_state: Mapping[str, str | None]  # Each parameter that is injected, and from which field.
    model: Any  # It validates the model's arguments, unless it is only a JSON Schema.


# Making a schema takes milliseconds, so each is kept under its tool's id while that tool lives.
_schemas: dict[int, _Schema] = {}


def _schema_of(tool: BaseTool) -> _Schema:
    if (schema := _schemas.get(id(tool))) is None:
        injected = _get_all_injected_args(tool)
        model = tool.tool_call_schema if injected.all_injected_keys else tool.args_schema
        schema = _schemas[id(tool)] = _Schema(tool.args, injected.state, model)
        weakref.finalize(tool, _schemas.pop, id(tool), None)
    return schema


def _describe(tool: BaseTool) -> Tool:
    metadata, properties = tool.metadata or {}, _schema_of(tool).properties
    function: Any = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool
    hint = reach(metadata, "mcp.tool.annotations.read_only_hint")
    hint = metadata.get("readOnlyHint") if hint is ABSENT else hint
    definition = tool.description, properties, metadata.get("mcp")
    described = Tool(tool.name, definition, hint if isinstance(hint, bool) else None)
    if not getattr(function, "__module__", "").startswith(_MCP_MODULES):
        # LangChain has made text of the result, so the return annotation says nothing of it.
        answers = (function, tool.response_format)
        return replace(described, function=answers, defaults=defaults_in(properties))
    # Neither loader says which server a tool is of, but its function has the connection.
    captured = inspect.getclosurevars(function).nonlocals
    if (client := captured.get("client")) is None:
        session = captured.get("session") or function
        return replace(described, server=Server(captured.get("connection"), session))
    # LangChain's own handler turns a question into an interrupt, which is seen.
    interrupts = getattr(client, "_langchain_mcp_interrupt_armed", False)
    may_ask = has_own_elicitation(client) and not interrupts
    return replace(described, server=Server.of_client(client), may_ask=may_ask)


def _judge(writes: bool, message: Any) -> Ending:
    """A message is kept in the shape of an MCP result, which is where tags look."""
    if type(message) is not ToolMessage:
        return Unfit("a command")
    content, artifact = message.content, message.artifact
    is_text = isinstance(content, str)
    kept: dict[str, Any] = {
        "content": [{"type": "text", "text": content}] if is_text else content,
        "is_text": is_text,
        "message": {name: getattr(message, name) for name in _KEPT},
    }
    if message.status == "error":
        # Only a server's own report shows that a write has ended. Other text may be a timeout's.
        is_report = not (is_text or "MCP tool '" in str(content))
        return Unknown() if writes and not is_report else Answered(kept | {"isError": True})
    if type(artifact) is dict and artifact.keys() == {"structured_content"}:
        return Answered(kept | {"structuredContent": artifact["structured_content"]})
    return Answered(kept | {"artifact": artifact})


def _restore(call_id: str | None, kept: dict[str, Any]) -> ToolMessage:
    content = kept["content"][0]["text"] if kept["is_text"] else kept["content"]
    artifact = kept.get("artifact", {"structured_content": kept.get("structuredContent")})
    return ToolMessage(content, tool_call_id=call_id, artifact=artifact, **kept["message"])
