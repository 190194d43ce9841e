import json
import shutil

import anyio
import pytest
from mcp import types

from actorcache.prompt import DescriptionCache, encode_tools
from tests.conftest import Tool

ARGV = ["server", "--token", "s3cret"]
INFO = {"name": "git", "version": "1"}
TOOLS = [
    {"name": "a", "description": "A", "inputSchema": {"type": "object", "required": ["x", "y"]}},
    {"name": "b", "inputSchema": {"type": "object"}},
]


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A loaded machine must not look like a failing disk."""
    monkeypatch.setattr("actorcache.actors.storage.DEADLINE", 10)
    monkeypatch.setattr("actorcache.storage.sqlite.file.BUSY_TIMEOUT", 5)


async def fetch(folder, synthesize):
    return await DescriptionCache("model", 1, folder).fetch(ARGV, INFO, TOOLS, synthesize)


def test_the_key_has_all_that_a_description_is_made_from_and_no_order_of_tools():
    def key(model="m", version=1, transport=ARGV, info=INFO, tools=TOOLS, **first):
        tools = [{**tools[0], **first}, *tools[1:]] if first else tools
        return DescriptionCache(model, version, "unused").key_for(transport, info, tools)

    objects = [types.Tool(**tool) for tool in reversed(TOOLS)]
    assert key() == key(info=types.Implementation(**INFO), tools=objects) == key(title="other")
    others = [key(model="n"), key(version=2), key(transport=ARGV[::-1]), key(transport="server")]
    others += [key(info={**INFO, "version": "2"}), key(description="B"), key(name="c")]
    others += [key(inputSchema={"type": "object", "required": ["y", "x"]})]
    assert len({key(), *others}) == 9
    assert json.loads(key())["transport"] == {"argv": ARGV}


@pytest.mark.parametrize("provider", ["anthropic", "openai_chat", "bedrock", "gemini"])
def test_a_tool_has_the_same_key_in_a_providers_form(provider):
    tools = [{**TOOLS[0], "inputSchema": {"type": "object", "properties": {"x": {}}}}]
    key = DescriptionCache("m", 1, "unused").key_for
    assert key(ARGV, INFO, encode_tools(tools, provider)[0]) == key(ARGV, INFO, tools)


async def test_a_description_is_kept_until_its_folder_goes_and_no_secret_with_it(tmp_path):
    folder = tmp_path / "new" / "folder"
    assert [await fetch(folder, Tool(text)) for text in ("one", "two")] == ["one", "one"]
    assert not any(b"s3cret" in file.read_bytes() for file in folder.iterdir())
    shutil.rmtree(folder)
    assert await fetch(folder, Tool("three")) == "three"


async def test_equal_fetches_ask_the_model_once(tmp_path):
    model = Tool("text")
    async with anyio.create_task_group() as tasks:
        for _ in range(10):
            tasks.start_soon(fetch, tmp_path, model)
    assert model.runs == 1


async def test_the_models_exception_reaches_the_caller_and_stores_nothing(tmp_path):
    with pytest.raises(KeyError):
        await fetch(tmp_path, Tool(KeyError()))
    assert await fetch(tmp_path, Tool("text")) == "text"


async def test_a_damaged_file_costs_a_warning_and_one_recomputation(tmp_path, capsys):
    (tmp_path / "descriptions.db").write_bytes(b"junk" * 100)
    assert [await fetch(tmp_path, Tool(text)) for text in ("one", "two")] == ["one", "one"]
    assert "damaged" in capsys.readouterr().err
    assert (tmp_path / "descriptions.db").read_bytes() == b"junk" * 100


async def test_a_folder_that_cannot_be_written_costs_a_warning(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert await fetch(tmp_path / "file" / "folder", Tool("text")) == "text"
    assert capsys.readouterr().err.count("warning") == 1
