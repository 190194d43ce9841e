"""`report_drift` in each framework. Each run makes two requests to the model."""

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from pydantic_ai.models.test import TestModel

from actorcache.adapters import langchain, openai_agents
from actorcache.adapters import pydantic_ai as pydantic_adapter
from actorcache.prompt import PrefixStabilityManager
from tests.adapters.frameworks import ChatModel, OpenAIAgents


def search() -> str:
    """Search."""
    return "found"


def send() -> str:
    """Send."""
    return "sent"


class LangChainRuns:
    def __init__(self, prefix=None):
        self.middleware = langchain.report_drift(prefix)

    async def __call__(self, system, *functions, other_way=False):
        call = {"id": "1", "name": "search", "args": {}}
        model = ChatModel(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("done")]))
        agent = create_agent(model, functions, system_prompt=system, middleware=[self.middleware])
        asked = {"messages": ["go"]}
        state = agent.invoke(asked) if other_way else await agent.ainvoke(asked)
        assert state["messages"][-1].content == "done"


class PydanticAIRuns:
    def __init__(self, prefix=None):
        model = TestModel(call_tools=["search"], custom_output_text="done")
        self.agent = pydantic_ai.Agent(model, capabilities=[pydantic_adapter.report_drift(prefix)])

    async def __call__(self, system, *functions, other_way=False):
        options = {"instructions": system, "toolsets": [pydantic_ai.FunctionToolset(functions)]}
        if other_way:
            async with self.agent.run_stream("go", **options) as stream:
                assert await stream.get_output() == "done"
        else:
            assert (await self.agent.run("go", **options)).output == "done"


class OpenAIAgentsRuns:
    def __init__(self, prefix=None):
        self.agent = openai_agents.report_drift(agents.Agent("shopper"), prefix)

    async def __call__(self, system, *functions, other_way=False):
        turns = [function_call("search", {}, call_id="1")], [assistant_message("done")]
        self.agent.model, self.agent.instructions = ScriptedModel(turns), system
        self.agent.tools = [*map(agents.function_tool, functions)]
        if other_way:
            result = agents.Runner.run_streamed(self.agent, "go")
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(self.agent, "go")
        assert result.final_output == "done"


each_framework = pytest.mark.parametrize("runs", [LangChainRuns, PydanticAIRuns, OpenAIAgentsRuns])


def reported(capsys):
    return [line.partition("drift=")[2].strip("'") for line in capsys.readouterr().err.splitlines()]


@each_framework
@pytest.mark.parametrize("other_way", [False, True], ids=["awaited", "blocking or streamed"])
async def test_each_drift_is_named_and_counted(runs, other_way, capsys):
    run = runs(prefix := PrefixStabilityManager())
    turns = [(None, search), (None, search), ("Be brief.", search), ("Be brief.", search, send)]
    for turn in [*turns, ("Be brief.", send, search)]:
        await run(*turn, other_way=other_way)
    assert reported(capsys) == [
        "system prompt changed",
        "tools added: send",
        "tools reordered: send, search",
    ]
    assert (prefix.checks, prefix.changes) == (10, 3)


@each_framework
async def test_a_drift_that_comes_again_is_said_once_and_without_the_prompt(runs, capsys):
    run = runs()
    for second in range(3):
        await run(f"The time is 12:00:0{second}.", search)
    (warning,) = capsys.readouterr().err.splitlines()
    assert "system prompt changed" in warning and "12:00" not in warning


@each_framework
async def test_a_check_that_fails_costs_one_warning_and_not_the_run(runs, capsys):
    class Faulty(PrefixStabilityManager):
        def check(self, system, tools):
            raise OverflowError

    await runs(Faulty())("Be brief.", search)
    assert capsys.readouterr().err.count("could not be checked error='OverflowError'") == 1


@each_framework
def test_a_wrong_prefix_is_refused_at_once(runs):
    with pytest.raises(TypeError, match="PrefixStabilityManager, not a str"):
        runs("Be brief.")


async def test_a_system_prompt_of_pydantic_ai_counts_as_its_instructions_do(capsys):
    capability = pydantic_adapter.report_drift()
    for system in "Be brief.", "Be kind.":
        await pydantic_ai.Agent("test", system_prompt=system, capabilities=[capability]).run("go")
    assert reported(capsys) == ["system prompt changed"]


async def test_an_mcp_server_of_the_agents_sdk_is_seen_and_not_listed_again(stack, capsys):
    server, lists = await OpenAIAgents.connect(stack, "north"), []
    list_tools = server.list_tools

    async def shrinking(*arguments):
        lists.append(await list_tools(*arguments))
        return lists[-1][len(lists) - 1 :]

    server.list_tools = shrinking
    run = OpenAIAgentsRuns()
    run.agent.mcp_servers = [server]
    await run("Be brief.", search)
    assert (reported(capsys), len(lists)) == (["tools removed: get_stock"], 2)


def test_only_an_agent_of_the_agents_sdk_can_report():
    with pytest.raises(TypeError, match="expected an Agent, not a list"):
        openai_agents.report_drift([])
