"""Each wire form against its provider's own SDK. No live API is called."""

import json
import threading
import typing
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import anthropic
import anyio
import botocore.session
import pytest
import typing_extensions
from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from botocore.exceptions import ParamValidationError
from botocore.validate import validate_parameters
from google.genai import types as gemini
from mcp import ClientSession, StdioServerParameters, stdio_client
from openai.types.chat import ChatCompletionFunctionToolParam
from openai.types.responses import FunctionToolParam
from pydantic import ConfigDict, TypeAdapter, ValidationError

from actorcache.prompt.markers import MODES, encode_tools
from actorcache.prompt.providers import PROVIDERS
from tests.servers import git_repository, node_server, python_server

TYPES = {
    "anthropic": anthropic.types.ToolParam,
    "openai_chat": ChatCompletionFunctionToolParam,
    "openai_responses": FunctionToolParam,
    "gemini": gemini.Tool,
}
TOOL = {"name": "a", "description": "Reads.", "inputSchema": {"type": "object"}}


@cache
def validator(provider):
    if provider == "bedrock":
        model = botocore.session.get_session().get_service_model("bedrock-runtime")
        shape = model.shape_for("ToolConfiguration")
        return lambda wire: validate_parameters({"tools": wire}, shape)
    kind = TYPES[provider.removeprefix("vertex_")]
    return TypeAdapter(list[kind], config=ConfigDict(extra="forbid")).validate_python


@pytest.fixture(scope="session", params=["git", "filesystem", "everything"])
def catalog(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalog")
    if request.param == "git":
        command = python_server("git", "--repository", git_repository(folder / "repository"))
    else:
        command = node_server(request.param, folder if request.param == "filesystem" else "stdio")

    async def list_tools():
        server = StdioServerParameters(command=command[0], args=command[1:])
        with anyio.fail_after(60), (folder / "log").open("w") as log:
            async with stdio_client(server, log) as streams, ClientSession(*streams) as session:
                await session.initialize()
                return (await session.list_tools()).tools

    tools = anyio.run(list_tools)
    assert len(tools) > 4
    return tools


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_real_catalog_passes_the_providers_own_types(catalog, provider):
    for mode in MODES:
        wire, _ = encode_tools(catalog, provider, mode, "1h")
        validator(provider)(wire)
        text = json.dumps(wire)
        for tool in catalog:
            for part in (tool.name, tool.description, tool.input_schema):
                assert json.dumps(part) in text


@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_providers_types_refuse_an_unknown_key(provider):
    (entry,), _ = encode_tools([TOOL], provider)
    with pytest.raises((ValidationError, ParamValidationError), match="surprise"):
        validator(provider)([{**entry, "surprise": 1}])


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("description", [None, ""])
def test_a_tool_needs_no_description(provider, description):
    wire, _ = encode_tools([{"name": "a", "description": description, "inputSchema": {}}], provider)
    validator(provider)(wire)
    assert "description" not in json.dumps(wire)


@pytest.mark.parametrize(
    ("provider", "dropped"),
    [
        ("anthropic", []),
        ("openai_responses", []),
        ("bedrock", ["defer_loading"]),
        ("openai_chat", ["defer_loading"]),
        ("gemini", ["strict", "defer_loading"]),
    ],
)
def test_an_option_is_sent_or_dropped_with_a_warning(provider, dropped):
    wire, warnings = encode_tools([{**TOOL, "strict": True, "defer_loading": True}], provider)
    validator(provider)(wire)
    assert [warning.field for warning in warnings] == dropped
    for option in ("strict", "defer_loading"):
        assert (f'"{option}": true' in json.dumps(wire)) == (option not in dropped)


def test_a_bedrock_marker_is_an_element_after_its_tool():
    wire, _ = encode_tools([TOOL], "bedrock", "suffix", "1h")
    assert wire[1:] == [{"cachePoint": {"type": "default", "ttl": "1h"}}]


def test_a_bedrock_marker_of_five_minutes_names_no_lifetime():
    wire, warnings = encode_tools([TOOL], "bedrock", "suffix", "5m")
    validator("bedrock")(wire)
    assert (wire[1:], warnings) == ([{"cachePoint": {"type": "default"}}], [])


def test_a_marker_counts_wherever_anthropics_types_allow_one():
    hints = cache(typing_extensions.get_type_hints)

    def paths(kind, inside):
        if not typing_extensions.is_typeddict(kind):
            return {path for member in typing.get_args(kind) for path in paths(member, inside)}
        if kind in inside:
            return set()
        found = {()} if "cache_control" in hints(kind) else set()
        for key, member in hints(kind).items():
            found |= {(key, *path) for path in paths(member, {kind, *inside})}
        return found

    places = paths(MessageCreateParamsBase, set()) - {("tools",)}
    assert ("messages", "content", "tool_changes", "tool", "definition") in places
    for place in places:
        request = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
        for key in reversed(place):
            request = {key: request}
        wire, _ = encode_tools([TOOL], mode="suffix", request=request)
        assert wire[0]["cache_control"]["ttl"] == "1h", place


def test_an_omitted_marker_is_none():
    request = {"cache_control": anthropic.omit, "system": anthropic.omit}
    assert encode_tools([TOOL], mode="suffix", request=request)[1] == []


def test_a_marker_on_an_sdk_block_counts():
    block = anthropic.types.TextBlock(
        type="text", text="hi", cache_control={"type": "ephemeral", "ttl": "1h"}
    )
    request = {"messages": [{"role": "assistant", "content": [block]}]}
    wire, _ = encode_tools([TOOL], mode="suffix", request=request)
    assert wire[0]["cache_control"]["ttl"] == "1h"


def test_the_anthropic_client_sends_the_block_as_encoded():
    bodies = []

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(b'{"type": "message", "content": []}')

    request = {
        "model": "any",
        "max_tokens": 1,
        "cache_control": {"type": "ephemeral"},
        "messages": [{"role": "user", "content": "hi"}],
    }
    tools = [{**TOOL, "name": name} for name in "abcde"]
    wire, _ = encode_tools(tools, mode="per_spec", request=request)
    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.timeout = 30
        thread = threading.Thread(target=server.handle_request)
        thread.start()
        with anthropic.Anthropic(
            api_key="none",
            base_url=f"http://127.0.0.1:{server.server_port}",
            max_retries=0,
            http_client=anthropic.DefaultHttpxClient(trust_env=False),
        ) as client:
            client.messages.create(tools=wire, **request)
        thread.join()
    assert bodies == [{**request, "tools": wire}]
    assert json.dumps(bodies).count("cache_control") == 4
