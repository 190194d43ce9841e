import itertools
from typing import Annotated

import fastmcp
import pytest
from langchain.agents import AgentState
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain.mcp.tools import as_langchain_tool
from langchain.tools import InjectedState, ToolRuntime, tool
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import Command, interrupt

from actorcache import Caller
from actorcache.adapters.langchain import CacheMiddleware
from tests.adapters.frameworks import LangChain, numbered
from tests.adapters.test_contract import GET, NOTES, Notes, counting

GO = {"messages": ["go"]}


async def asked_and_answered(framework, resume, before=()):
    """A run that must stop for a person, and what its tool then says."""
    agent = framework.agent(numbered([("search", {})]), before, checkpointer=InMemorySaver())
    options = {"config": {"configurable": {"thread_id": "1"}}, "context": "ann"}
    assert "__interrupt__" in await agent.ainvoke(GO, **options)
    (answer,) = framework.answers(await agent.ainvoke(Command(resume=resume), **options)).values()
    return answer.text


async def test_an_interrupt_in_the_tool_is_never_skipped(make):
    async def search() -> str:
        return interrupt("may I?")

    framework = LangChain(await make(cacheable_tools=["search"]), search)
    assert [await asked_and_answered(framework, said) for said in ("yes", "no")] == ["yes", "no"]


async def test_nor_is_one_in_a_subgraph_that_keeps_no_checkpoints(make):
    def search() -> str:
        return interrupt("may I?")

    framework = LangChain(await make(cacheable_tools=["search"]), search)
    for said in "yes", "no":

        async def inner(state):
            return await framework.agent([[("id", "search", {})]], checkpointer=False).ainvoke(GO)

        graph = StateGraph(AgentState).add_node(inner).set_entry_point("inner")
        graph, config = graph.compile(InMemorySaver()), {"configurable": {"thread_id": "1"}}
        assert "__interrupt__" in await graph.ainvoke(GO, config)
        assert (
            framework.answers(await graph.ainvoke(Command(resume=said), config))["id"].text == said
        )


async def test_tools_that_differ_only_in_a_constant_share_nothing(make):
    cache, functions = await make(cacheable_tools=["search"]), [lambda: ("a", 1), lambda: ("b", 1)]
    for function, expected in zip(functions, ['["a", 1]', '["b", 1]'], strict=True):
        agent = LangChain(cache, tool("search", description=".")(function))
        assert await agent.texts(("search", {})) == [expected]


async def test_a_person_is_asked_before_a_hit_too(make):
    framework = LangChain(await make(cacheable_tools=["search"]), counting())
    ask = [HumanInTheLoopMiddleware({"search": True})]
    await asked_and_answered(framework, {"decisions": [{"type": "approve"}]}, ask)
    refusal = {"decisions": [{"type": "reject", "message": "not now"}]}
    assert "not now" in await asked_and_answered(framework, refusal, ask)


async def test_middleware_before_the_cache_runs_on_hits(make):
    seen = []

    @wrap_tool_call
    async def audit(request, handler):
        seen.append((message := await handler(request)).content)
        return message

    framework = LangChain(await make(cacheable_tools=["search"]), counting())
    await framework.agent(numbered([("search", {})] * 2), [audit]).ainvoke(GO)
    assert seen == ["run 1", "run 1"]


async def test_a_hit_has_its_own_copy_of_the_artifact(make):
    runs = itertools.count()

    @tool(response_format="content_and_artifact", description=".")
    def search():
        return "found", [Document("text", metadata={"run": next(runs)})]

    framework = LangChain(await make(cacheable_tools=["search"]), search)
    (first,) = await framework.run(("search", {}))
    first.artifact[0].metadata["run"] = "changed"
    (second,) = await framework.run(("search", {}))
    assert second == ("found", [Document("text", metadata={"run": 0})])


async def test_a_command_is_not_stored_and_still_ends_its_write(make):
    notes, runs = Notes(), itertools.count()

    def command(runtime):
        message = ToolMessage(str(next(runs)), tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [message]})

    def search(runtime: ToolRuntime):
        return command(runtime)

    def set_note(id: int, runtime: ToolRuntime):
        notes.texts[id] = "new"
        return command(runtime)

    cache = await make(**NOTES | {"cacheable_tools": [*NOTES["cacheable_tools"], "search"]})
    framework = LangChain(cache, search, set_note, notes.get_note)
    steps = ("search", {}), ("search", {}), GET, ("set_note", {"id": 1}), GET, GET
    assert (await framework.texts(*steps), notes.reads) == (["0", "1", "old", "2", "new", "new"], 2)


async def test_injected_state_is_in_the_key(make, capsys):
    class State(AgentState):
        city: str

    def weather(city: Annotated[str, InjectedState("city")]) -> str:
        return city

    def search(state: Annotated[dict, InjectedState]) -> str:
        return state["city"]

    cache = await make(cacheable_tools=["weather", "search"])
    framework = LangChain(cache, weather, search)
    for city in "Oslo", "Rome", "Oslo":
        agent = framework.agent(numbered([("weather", {}), ("search", {})]), state_schema=State)
        answers = framework.answers(await agent.ainvoke(GO | {"city": city}))
        assert [answer.text for answer in answers.values()] == [city, city]
    assert (await cache.snapshot()).hits == 1
    assert capsys.readouterr().err.count("it takes the agent's state") == 1


async def test_an_unknown_tool_gets_langchains_own_answer(make):
    framework = LangChain(await make(cacheable_tools=["*"]), counting())
    assert "not a valid tool" in (await framework.texts(("absent", {})))[0]


async def test_a_client_that_answers_questions_itself_is_not_cached(make, capsys):
    server = fastmcp.FastMCP("asking")
    server.tool(counting(), annotations={"readOnlyHint": True})
    async with fastmcp.Client(server, elicitation_handler=lambda *_: None) as client:
        tools = [await as_langchain_tool(each, client) for each in await client.list_tools()]
        framework = LangChain(await make(read_only=True), servers=[tools])
        assert await framework.texts(("search", {}), ("search", {})) == ["run 1", "run 2"]
    assert "may ask a person" in capsys.readouterr().err


async def test_caller_must_be_given_and_be_a_function(make):
    with pytest.raises(TypeError, match="caller"):
        CacheMiddleware(await make())
    with pytest.raises(TypeError, match="plain function"):
        CacheMiddleware(await make(), caller=Caller("ann"))
    with pytest.raises(TypeError, match="expected a ToolCache"):
        CacheMiddleware({}, caller=None)


async def test_a_decorated_tool_with_a_runtime_says_why_it_cannot_hit(make, capsys):
    cache = await make()

    @cache.cached
    def search(runtime: ToolRuntime) -> str:
        return "found"

    await LangChain(cache, search).run(("search", {}), ("search", {}))
    (warning,) = capsys.readouterr().err.splitlines()
    assert "calls can't hit" in warning and "argument='runtime'" in warning
