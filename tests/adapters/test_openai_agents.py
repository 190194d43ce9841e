import agents
import pytest
from agents import Agent, FunctionTool, Runner, ToolGuardrailFunctionOutput, function_tool
from agents.mcp import MCPUtil
from agents.tool_context import ToolContext

from actorcache.adapters.openai_agents import cached_servers, cached_tools
from tests.adapters.frameworks import OpenAIAgents, numbered, until
from tests.adapters.test_contract import FAST, Notes, counting
from tests.adapters.test_pydantic_ai import AHEAD

TEA = "get_stock", {"item": "tea"}


async def test_a_call_that_needs_an_approval_asks_and_runs_each_time(make):
    tool = function_tool(counting(), needs_approval=True, strict_mode=False)
    framework = OpenAIAgents(await make(cacheable_tools=["search"]), tool)
    for run in 1, 2:
        agent = framework.agent(numbered([("search", {})]))
        result = await Runner.run(agent, "go", context="ann")
        (state := result.to_state()).approve(*result.interruptions)
        (answer,) = framework.answers(await Runner.run(agent, state)).values()
        assert answer.text == f"run {run}"


async def test_the_model_gets_the_same_text_for_an_exception_as_without_the_cache(make):
    @function_tool
    def search() -> str:
        raise ValueError("broken")

    framework = OpenAIAgents(await make(cacheable_tools=["search"]), search)
    plain = framework.agent(numbered([("search", {})]), tools=[search])
    (expected,) = framework.answers(await Runner.run(plain, "go")).values()
    assert await framework.run(("search", {}), ("search", {})) == [expected] * 2
    assert (await framework.cache.snapshot()).stores == 0


async def test_the_original_tools_are_untouched_and_hosted_ones_pass(make):
    search, hosted = function_tool(counting(), strict_mode=False), agents.WebSearchTool()
    framework = OpenAIAgents(await make(cacheable_tools=["search"]))
    assert cached_tools([search, hosted], framework.cache, caller=None)[1] is hosted
    agent = framework.agent(numbered([("search", {})] * 2), tools=[search])
    answers = framework.answers(await Runner.run(agent, "go"))
    assert [answer.text for answer in answers.values()] == ["run 1", "run 2"]


async def test_a_tool_with_an_invoker_of_its_own_is_cached(make):
    search = counting()

    async def invoke(ctx, text):
        return await search()

    tool = FunctionTool("search", ".", {"type": "object"}, invoke, strict_json_schema=False)
    framework = OpenAIAgents(await make(cacheable_tools=["search"]), tool)
    steps = ("search", {}), ("search", {}), ("search", "{oops"), ("search", "{oops")
    assert await framework.texts(*steps) == ["run 1", "run 1", "run 2", "run 3"]


async def test_a_guardrail_runs_on_hits_and_keeps_its_tool_from_being_prefetched(make, capsys):
    notes, checks = Notes(), []

    @agents.tool_input_guardrail
    def check(data):
        checks.append(data)
        return ToolGuardrailFunctionOutput.allow()

    functions = counting(), notes.get_note
    tools = [function_tool(f, tool_input_guardrails=[check], strict_mode=False) for f in functions]
    framework = OpenAIAgents(await make(cacheable_tools=AHEAD), *tools)
    assert await framework.texts(*[("search", {})] * 3) == ["run 1"] * 3
    assert (len(checks), notes.reads) == (3, 0)
    assert "a guardrail" in capsys.readouterr().err


async def test_a_servers_tools_can_be_cached_as_function_tools_and_prefetched(make, stack):
    ahead = [{"tool": "get_stock", "arguments": {"item": "{result.item}"}}]
    reads = [{"name": "favourite", "prefetch": ahead}]
    cache = await make(read_only=True, cacheable_tools=reads, metrics=FAST)
    server = await OpenAIAgents.connect(stack, "north")
    context = agents.RunContextWrapper(None)
    tools = await MCPUtil.get_function_tools(server, False, context, Agent("lister"))
    framework = OpenAIAgents(cache, *tools)
    await framework.run(("favourite", {}))
    await until(cache, lambda snapshot: snapshot.stores == 2)
    tea, *failures = await framework.run(TEA, *[("get_stock", {"item": "jam"})] * 2)
    assert (tea.data["run"], (await cache.snapshot()).prefetch_hits) == (2, 1)
    assert failures[0] != failures[1]

    # A write that the program makes itself counts too, once the server is cached as a whole.
    cached_servers([server], cache, caller=framework.who)
    await server.call_tool("restock", {"item": "tea"})
    assert (await framework.run(TEA))[0].data["left"] == 2
    with pytest.raises(TypeError, match="cached_servers"):
        cached_tools([server], cache, caller=None)
    with pytest.raises(TypeError, match="expected an MCPServer"):
        cached_servers(tools, cache, caller=None)


async def test_a_decorated_tool_whose_context_differs_in_each_call_says_so(make, capsys):
    cache = await make()

    @cache.cached
    async def search(ctx: ToolContext) -> str:
        return "found"

    await OpenAIAgents(cache, search).run(("search", {}), ("search", {}))
    (warning,) = capsys.readouterr().err.splitlines()
    assert "calls can't hit" in warning and "argument='ctx'" in warning
