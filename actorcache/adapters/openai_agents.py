"""The cache around the function tools and MCP servers of the OpenAI Agents SDK."""

import copy
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

from actorcache.adapters.calls import NEEDS_INPUT, Adapter, Form, Tool, defaults_in, validated
from actorcache.adapters.drift import Reporter
from actorcache.adapters.identity import Server
from actorcache.caller import Caller
from actorcache.decorator import Decorators
from actorcache.engine import Answered, Call, CannotPrefetch, Ending, Prefetch
from actorcache.extras import needs
from actorcache.mcp.callers import IGNORED_META
from actorcache.prompt import PrefixStabilityManager

with needs("openai-agents"):
    from agents import Agent, FunctionTool, RunContextWrapper
    from agents.mcp import MCPServer
    from agents.tool import _FailureHandlingFunctionToolInvoker
    from agents.tool_context import ToolContext
    from mcp.types import CallToolResult

__all__ = ["cached_servers", "cached_tools", "report_drift"]

T = TypeVar("T")
S = TypeVar("S", bound=MCPServer)
A = TypeVar("A", bound=Agent[Any])
_WhoCalls = Callable[[RunContextWrapper[Any]], Caller | None]


class _Invocation(NamedTuple):
    """The call that this task is making. `MCPServer.call_tool` has no parameter for a context."""

    server: MCPServer
    adapter: Adapter
    ctx: RunContextWrapper[Any]


class _Cached(NamedTuple):
    """What a prefetch learns from a cached tool's wrapper."""

    adapter: Adapter
    tool: Tool | None  # None for an MCP tool, which its server describes.


_invocations: ContextVar[_Invocation | None] = ContextVar("invocation", default=None)
# The prefetch that this task is making, and the context of its call.
_prefetches: ContextVar[tuple[object, Prefetch] | None] = ContextVar("prefetch", default=None)
# The tools that this task's run has listed for its next request to the model.
_offered: ContextVar[Iterable[Any]] = ContextVar("offered", default=())


def cached_tools(tools: Iterable[T], cache: Decorators, *, caller: _WhoCalls | None) -> list[T]:
    """Copies of function tools, whose calls go through a cache. Hosted tools stay as they are.

    `caller` gets the tool's context and returns a `Caller`. None says that there is one user.
    """
    adapter = Adapter("openai_agents", cache, caller)
    return [_cached(adapter, tool) for tool in tools]


def cached_servers(servers: Iterable[S], cache: Decorators, *, caller: _WhoCalls | None) -> list[S]:
    """The same MCP servers, whose tool calls go through a cache from now on, for every agent."""
    adapter, chosen = Adapter("openai_agents", cache, caller), list(servers)
    for server in chosen:
        if not isinstance(server, MCPServer):
            raise TypeError(f"expected an MCPServer, not a {type(server).__name__}")
        _hook_into(server).adapter = adapter
    return chosen


def report_drift(agent: A, prefix: PrefixStabilityManager | None = None) -> A:
    """The same agent, which now warns when its instructions or tools change between model requests.

    Pass a `prefix` to read the counts from it.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"expected an Agent, not a {type(agent).__name__}")
    reporter = Reporter(prefix)

    # The SDK's hooks are not given the tools, and listing them again would ask each MCP server
    # again. But the runner calls these two methods, in this order, before each request.
    async def get_all_tools(run_context: RunContextWrapper[Any]) -> Any:
        _offered.set(tools := await type(agent).get_all_tools(agent, run_context))
        return tools

    async def get_system_prompt(run_context: RunContextWrapper[Any]) -> str | None:
        system = await type(agent).get_system_prompt(agent, run_context)
        reporter.check(lambda: (system, _offered.get()))
        return system

    vars(agent).update(get_all_tools=get_all_tools, get_system_prompt=get_system_prompt)
    return agent


def _cached(adapter: Adapter, original: Any) -> Any:
    if isinstance(original, MCPServer):
        raise TypeError("an MCP server goes to cached_servers()")
    if not isinstance(original, FunctionTool):
        return original
    tool = copy.copy(original)
    holder, attribute = _seam(tool)
    invoke, described = getattr(holder, attribute), None
    if (server := _server_of(tool)) is not None:
        # Only the server's own result shows an error, so the cache goes there.
        _hook_into(server)

        async def wrapper(ctx: Any, text: str) -> Any:
            token = _invocations.set(_Invocation(server, adapter, ctx))
            try:
                return await invoke(ctx, text)
            finally:
                _invocations.reset(token)
    else:
        described = _describe(tool, getattr(original, "__wrapped__", invoke))
        captured = inspect.getclosurevars(invoke).nonlocals if holder is not tool else {}
        model = getattr(captured.get("schema"), "params_pydantic_model", None)

        async def wrapper(ctx: Any, text: str) -> Any:
            if type(arguments := _parse(text)) is dict:
                arguments = validated(model, arguments) or arguments
            call = _call(adapter, described, arguments, ctx)
            return await adapter.run(call, partial(invoke, ctx, text), Form())

        wraps(invoke)(wrapper)
    vars(wrapper)["actorcache"] = _Cached(adapter, described)
    setattr(holder, attribute, wrapper)
    return tool


def _seam(tool: FunctionTool) -> tuple[Any, str]:
    """The object and attribute that run a tool, before the SDK turns an exception into text."""
    if isinstance(tool.on_invoke_tool, _FailureHandlingFunctionToolInvoker):
        return tool.on_invoke_tool, "_invoke_tool_impl"
    return tool, "on_invoke_tool"


def _server_of(tool: FunctionTool) -> Any:
    return tool._mcp_server_ref and tool._mcp_server_ref()


def _describe(tool: FunctionTool, function: Any) -> Tool:
    schema = tool.params_json_schema
    return Tool(
        tool.name,
        (tool.qualified_name, tool.description, schema),
        function=function,
        defaults=defaults_in(schema.get("properties") or {}),
        may_ask=tool._is_agent_tool,  # One of that agent's own tools may need an approval.
    )


def _parse(text: str) -> Any:
    try:
        return json.loads(text or "{}")
    except (ValueError, RecursionError):
        return None


def _call(adapter: Adapter, tool: Tool, arguments: Any, ctx: Any) -> Call:
    bypass = "" if type(arguments) is dict else "unreadable"
    if ctx is None:
        bypass = "no caller"
    elif isinstance(ctx, ToolContext) and any(
        ctx.is_tool_approved(name, ctx.tool_call_id)
        for name in (ctx.tool_name, ctx.qualified_tool_name)
    ):
        bypass = NEEDS_INPUT
    context, prefetch = _prefetches.get() or (None, None)
    return adapter.call(
        tool,
        arguments if type(arguments) is dict else {},
        ctx,
        bypass=bypass,
        runner=partial(_runner, adapter, ctx),
        prefetch=prefetch if context is ctx else None,
    )


class _ServerHook:
    """Replaces one server's `call_tool`, and its meta resolver, which is given the context."""

    def __init__(self, server: MCPServer) -> None:
        self.adapter: Adapter | None = None  # Set if all of the server's tools are cached.
        self._server, self._call_tool = server, server.call_tool
        self._resolver = server.tool_meta_resolver

    async def resolve(self, asked: Any) -> Any:
        if self.adapter is not None:  # The SDK calls the tool next, from this same task.
            _invocations.set(_Invocation(self._server, self.adapter, asked.run_context))
        meta = self._resolver and self._resolver(asked)
        return await meta if inspect.isawaitable(meta) else meta

    async def __call__(self, tool_name: str, arguments: Any, *rest: Any, **named: Any) -> Any:
        run = partial(self._call_tool, tool_name, arguments, *rest, **named)
        adapter, ctx = self.adapter, None
        if (invocation := _invocations.get()) is not None and invocation.server is self._server:
            _, adapter, ctx = invocation
        if adapter is None:
            return await run()
        tool = self.describe(tool_name, rest[0] if rest else named.get("meta"))
        call = _call(adapter, tool, arguments or {}, ctx)
        return await adapter.run(call, run, Form(_judge, CallToolResult.model_validate))

    def describe(self, name: str, meta: dict[str, Any] | None = None) -> Tool:
        server = self._server
        listed = next((tool for tool in server.cached_tools or () if tool.name == name), None)
        hint = listed.annotations.read_only_hint if listed and listed.annotations else None
        info = getattr(getattr(server, "server_initialize_result", None), "server_info", None)
        # Any key of `_meta` that is not known to be harmless may be a credential.
        own = sorted(item for item in (meta or {}).items() if item[0] not in IGNORED_META)
        where = Server(getattr(server, "params", None), server)
        return Tool(name, (listed, info, own), hint, server=where)


def _hook_into(server: Any) -> _ServerHook:
    if not isinstance(hook := server.call_tool, _ServerHook):
        server.call_tool = hook = _ServerHook(server)
        server.tool_meta_resolver = hook.resolve
    return hook


def _judge(result: CallToolResult) -> Ending:
    return Answered(result.model_dump(mode="json", by_alias=True, exclude_unset=True))


def _runner(adapter: Adapter, cause: Any, prefetch: Prefetch) -> tuple[Any, bool]:
    async def run() -> None:
        if getattr(cause, "agent", None) is None:
            raise CannotPrefetch("the call before it was not an agent's")
        offered = await cause.agent.get_all_tools(cause)
        tools = (tool for tool in offered if isinstance(tool, FunctionTool))
        if (tool := next((tool for tool in tools if tool.name == prefetch.tool), None)) is None:
            raise CannotPrefetch("the agent has no tool of that name")
        invoke = _checked(adapter, tool)
        ctx = copy.copy(cause)
        ctx.tool_name, ctx.tool_call_id = tool.name, f"prefetch_{uuid4().hex}"
        ctx.tool_arguments, ctx.tool_call = json.dumps(prefetch.arguments), None
        ctx._function_tool_arguments = None
        _prefetches.set((ctx, prefetch))
        await invoke(ctx, ctx.tool_arguments)

    return run, True


def _checked(adapter: Adapter, tool: FunctionTool) -> Callable[[Any, str], Awaitable[Any]]:
    """A tool's work, once it is known to be cached and to have no check that would be skipped."""
    if tool.needs_approval is not False or tool.tool_input_guardrails or tool.allowed_callers:
        raise CannotPrefetch("that tool has an approval, a guardrail or a list of its callers")
    invoke: Callable[[Any, str], Awaitable[Any]] = getattr(*_seam(tool))
    owner, described = getattr(invoke, "actorcache", (None, None))
    if isinstance(hook := getattr(_server_of(tool), "call_tool", None), _ServerHook):
        assert tool._mcp_tool_binding is not None
        described, owner = hook.describe(tool._mcp_tool_binding[1]), hook.adapter or owner
    if described is None or owner is None or owner.engine is not adapter.engine:
        raise CannotPrefetch("that tool does not go through this cache")
    adapter.check_prefetch(described)
    return invoke
