"""Tools that come in a provider's form, or as the objects of an SDK or a framework."""

from copy import deepcopy

import agents
import anthropic
import fastmcp.tools
import langchain_core.tools
import openai
import pydantic_ai
import pytest
from google.genai import types as gemini
from mcp.types import Tool
from pydantic import BaseModel
from pydantic_ai.native_tools import WebSearchTool

from actorcache.prompt import PrefixStabilityManager, encode_tools
from actorcache.prompt.providers import PROVIDERS
from tests.prompt.test_providers import validator

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"name": name, "description": "Reads.", "inputSchema": SCHEMA} for name in "ab"]
FORMS = ["anthropic", "bedrock", "openai_chat", "openai_responses", "gemini"]
BUILTINS = [
    ("anthropic", "web_search", {"type": "web_search_20250305", "name": "web_search"}),
    ("anthropic", "browser_toolset_20260801", {"type": "browser_toolset_20260801"}),
    ("anthropic", "mcp_toolset:crm", {"type": "mcp_toolset", "mcp_server_name": "crm"}),
    ("bedrock", "nova_grounding", {"systemTool": {"name": "nova_grounding"}}),
    ("openai_chat", "sql", {"type": "custom", "custom": {"name": "sql"}}),
    ("openai_responses", "sql", {"type": "custom", "name": "sql"}),
    ("openai_responses", "web_search_2025_08_26", {"type": "web_search_2025_08_26"}),
    ("openai_responses", "mcp:crm", {"type": "mcp", "server_label": "crm"}),
    *(("gemini", k, {k: {}}) for k in gemini.Tool.model_fields if k != "function_declarations"),
]


def drift(before, after):
    prefix = PrefixStabilityManager()
    prefix.check("", before)
    return str(prefix.check("", after))


def lost(warnings):
    return [(warning.tool, warning.field) for warning in warnings]


@pytest.mark.parametrize("source", FORMS)
def test_functions_in_any_providers_form_are_encoded_as_their_mcp_form_is(source):
    given, _ = encode_tools(TOOLS, source)
    before = deepcopy(given)
    # The Responses form always says whether a tool is strict, and so that is passed on.
    same = [tool | {"strict": False} for tool in TOOLS] if source == "openai_responses" else TOOLS
    for target in PROVIDERS:
        assert encode_tools(given, target) == (encode_tools(same, target)[0], [])
    assert given == before


@pytest.mark.parametrize("source", ["anthropic", "bedrock"])
@pytest.mark.parametrize("target", ["anthropic", "bedrock"])
@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_a_marker_comes_along_with_its_tool(source, target, ttl):
    given, _ = encode_tools(TOOLS, source, "suffix", ttl)
    assert encode_tools(given, target) == encode_tools(TOOLS, target, "suffix", ttl)
    assert drift(encode_tools(TOOLS, source)[0], given) == "tools changed: b"


@pytest.mark.parametrize("provider", FORMS)
def test_drift_in_a_providers_form_is_told_by_the_tools_name(provider):
    after = [{**TOOLS[1], "description": "Writes."}, {**TOOLS[0], "name": "c"}]
    found = drift(encode_tools(TOOLS, provider)[0], encode_tools(after, provider)[0])
    assert found == "tools added: c; tools removed: a; tools changed: b"


@pytest.mark.parametrize(("home", "name", "tool"), BUILTINS)
def test_a_builtin_tool_goes_to_its_own_provider_and_is_dropped_for_another(home, name, tool):
    for provider in FORMS:
        rest = encode_tools(TOOLS, provider)[0]
        wire, warnings = encode_tools([tool, *TOOLS], provider)
        expected = ([tool, *rest], []) if provider == home else (rest, [(name, "definition")])
        assert (wire, lost(warnings)) == expected
    assert drift([], [tool]) == f"tools added: {name}"


def test_a_builtin_tool_can_carry_the_marker():
    search = BUILTINS[0][2]
    wire, _ = encode_tools([*TOOLS, search], mode="suffix", ttl="1h")
    assert wire[-1] == search | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    assert "cache_control" not in search


def test_a_providers_own_field_is_kept_for_it_and_dropped_for_another():
    tool = {"name": "a", "input_schema": SCHEMA, "input_examples": [{"city": "Oslo"}]}
    assert encode_tools([tool], "vertex_anthropic") == ([tool], [])
    wire, warnings = encode_tools([tool], "openai_chat")
    validator("openai_chat")(wire)
    assert lost(warnings) == [("a", "input_examples")]


def test_a_responses_tool_that_leaves_strict_to_the_api_still_does():
    wire, _ = encode_tools([{"type": "function", "name": "a"}], "openai_responses")
    assert (wire[0]["strict"], wire[0]["parameters"]["properties"]) == (None, {})


def test_a_function_in_geminis_own_dialect_is_sent_to_gemini_as_it_is():
    declared = {"name": "c", "parameters": {"type": "OBJECT"}}
    given = [*TOOLS, gemini.Tool(function_declarations=[declared])]
    (group,), _ = encode_tools(given, "gemini")
    assert group["function_declarations"][2] == declared
    assert lost(encode_tools(given)[1]) == [("c", "definition")]


def weather(city: str) -> str:
    """The weather."""
    return city


class Place(BaseModel):
    city: str


DESCRIBED = {"name": "weather", "description": "The weather."}
OBJECTS = {
    "langchain": langchain_core.tools.tool(weather),
    "pydantic_ai": pydantic_ai.Tool(weather),
    "pydantic_ai's definition": pydantic_ai.Tool(weather).tool_def,
    "openai_agents": agents.function_tool(weather, strict_mode=False),
    "fastmcp": fastmcp.tools.Tool.from_function(weather),
    "anthropic": anthropic.beta_tool(weather),
    "openai": openai.pydantic_function_tool(Place, **DESCRIBED),
    "openai without its wrapper": {**DESCRIBED, "parameters": SCHEMA},
    "gemini": gemini.Tool(function_declarations=[{**DESCRIBED, "parameters_json_schema": SCHEMA}]),
    "mcp without aliases": Tool(**DESCRIBED, title="Sky", input_schema=SCHEMA).model_dump(),
}


@pytest.mark.parametrize("tool", OBJECTS.values(), ids=OBJECTS)
def test_a_tool_object_is_encoded_and_checked(tool):
    for provider in FORMS:
        validator(provider)(encode_tools([tool], provider)[0])
    (sent,), warnings = encode_tools([tool])
    assert DESCRIBED.items() <= sent.items()
    assert (list(sent["input_schema"]["properties"]), warnings) == (["city"], [])
    assert (drift([], [tool]), drift([tool], [tool])) == ("tools added: weather", "stable")


def test_a_frameworks_options_come_along():
    given = [
        langchain_core.tools.tool("a", extras={"defer_loading": True})(weather),
        pydantic_ai.Tool(weather, name="b", defer_loading=True),
        agents.function_tool(weather, name_override="c", defer_loading=True),
    ]
    assert [tool["defer_loading"] for tool in encode_tools(given)[0]] == [True] * 3


def test_the_agents_sdks_tools_are_encoded_as_that_sdk_sends_them():
    members = [agents.function_tool(weather, name_override=name) for name in "ab"]
    tools = [
        agents.WebSearchTool(),
        *agents.tool_namespace(name="n", description=".", tools=members),
    ]
    handoff = agents.handoff(agents.Agent("billing"))
    theirs = agents.models.openai_responses.Converter.convert_tools(tools, [handoff]).tools
    assert encode_tools([*tools, handoff], "openai_responses") == (theirs, [])


def test_a_native_tool_of_pydantic_ai_is_checked_but_only_that_framework_can_send_it():
    assert drift([WebSearchTool()], [WebSearchTool(max_uses=1)]) == "tools changed: web_search"
    assert lost(encode_tools([WebSearchTool()])[1]) == [("web_search", "definition")]
