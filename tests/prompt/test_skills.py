import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import pytest
import uvicorn
from fastmcp import FastMCP
from mcp import Client
from mcp.server.mcpserver import MCPServer

from actorcache import Caller
from actorcache.prompt.content import Binary, SkillError, Text
from actorcache.prompt.resources import MemoryResource
from actorcache.prompt.skills import Skill, Skills


@pytest.fixture
def skills(tmp_path):
    folder = tmp_path / "demo"
    (folder / "sub").mkdir(parents=True)
    (folder / "SKILL.md").write_bytes(b"---\r\nname: demo\r\ndescription: no\r\n---\r\nDo it.\r\n")
    (folder / "sub/a.md").write_text("é", "utf-8")
    (folder / "logo.png").write_bytes(b"\x89PNG")
    (folder / "big").write_text("x" * 101)
    (folder / ".hidden").touch()
    (tmp_path / "secret").write_text("secret")
    (folder / "in").symlink_to("sub/a.md")
    (folder / "out").symlink_to("../secret")
    (folder / "up").symlink_to("..")
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "pipe")
    return Skills.load(tmp_path, max_bytes=100)


async def test_a_skill_is_disclosed_step_by_step(skills):
    assert await skills.list_skills() == [{"name": "demo", "description": "no"}]
    assert await skills.activate_skill("demo") == {
        "name": "demo",
        "instructions": "Do it.",
        "resources": ["big", "in", "logo.png", "sub/a.md"],
    }
    assert await skills.read_skill_resource("demo", "in") == "é"
    assert await skills.read_skill_resource("demo", "logo.png") == {
        "mime_type": "image/png",
        "size_bytes": 4,
        "sha256": sha256(b"\x89PNG").hexdigest(),
    }
    assert await skills.read("demo", "logo.png") == Binary("image/png", b"\x89PNG")


async def test_a_bad_path_is_refused_without_telling_where_the_folder_is(skills, tmp_path):
    skills["demo"].resources["note"] = MemoryResource("x" * 101)
    for path, why in {
        "../secret": "has '..'",
        "sub\\..\\x": "has '..'",
        "/secret": "absolute",
        "a\0": "NUL",
        "out": "leads out",
        "up/secret": "leads out",
        "pipe": "not a regular file",
        "sub": "directory",
        "": "directory",
        "big": "limit of 100 bytes",
        "note": "limit of 100 bytes",
        "none": "No such file",
        "loop": "symbolic links",
        "\ud800": "not a valid",
    }.items():
        with pytest.raises(SkillError, match=why) as caught:
            await skills.read_skill_resource("demo", path)
        assert str(tmp_path) not in str(caught.value)


@pytest.mark.parametrize(
    ("front", "why"),
    [
        ("name: demo", "needs 'name' and 'description'"),
        ("name: [", "expected"),
        ("name: Demo\ndescription: d", "lowercase"),
        ("name: de--mo\ndescription: d", "single hyphens"),
        (f"name: {'a' * 65}\ndescription: d", "over 64"),
        ("name: other\ndescription: d", "folder's name"),
        ("name: demo\ndescription:", "1 to 1024"),
        (f"name: demo\ndescription: {'d' * 1025}", "1 to 1024"),
    ],
)
def test_bad_front_matter_names_the_file_and_the_rule(tmp_path, front, why):
    (tmp_path / "SKILL.md").write_text(f"---\n{front}\n---\n")
    with pytest.raises(SkillError, match=f"(?s)SKILL.md: .*{why}"):
        Skill.load(tmp_path)


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


class Whoami:
    async def read(self, caller=None):
        return Text(caller.user)


async def drive(client):
    async def call(tool, **arguments):
        result = await client.session.call_tool(tool, arguments)
        assert result.structured_content is None
        return result.is_error, result.content[0].text

    assert json.loads((await call("list_skills"))[1])[0]["name"] == "demo"
    assert "Do it." in (await call("activate_skill", name="demo"))[1]
    assert await call("read_skill_resource", skill="demo", path="in") == (False, "é")
    failed, text = await call("read_skill_resource", skill="demo", path="out")
    assert failed and "leads out" in text
    failed, text = await call("activate_skill", name="x")
    assert failed and "there are ['demo']" in text


async def test_the_tools_work_on_the_sdks_server(skills):
    skills["demo"].resources["me"] = Whoami()
    skills.register(server := MCPServer("s"), caller=lambda: Caller(user="ann"))
    async with Client(server) as client:
        await drive(client)
        me = await client.call_tool("read_skill_resource", {"skill": "demo", "path": "me"})
        assert me.content[0].text == "ann"


@pytest.mark.parametrize("kind", ["sdk", "fastmcp"])
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_tools_work_over_http(skills, kind, anyio_backend):
    server = MCPServer("s") if kind == "sdk" else FastMCP("s")
    skills.register(server)
    with serving(server.streamable_http_app() if kind == "sdk" else server.http_app()) as url:
        async with Client(url) as client:
            await drive(client)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])  # FastMCP has no other.
async def test_the_tools_work_on_fastmcp(skills, anyio_backend):
    from fastmcp import Client

    skills.register(server := FastMCP("s", mask_error_details=True))
    async with Client(server) as client:
        await drive(client)


def test_misuse_is_named(skills, tmp_path):
    with pytest.raises(TypeError, match="MCPServer or a FastMCP"):
        skills.register(object())
    with pytest.raises(SkillError, match="two skills"):
        Skills([skills["demo"]] * 2)
    with pytest.raises(SkillError, match="not a folder"):
        Skills.load(tmp_path / "none")


async def test_the_example_skill_loads():
    skills = Skills.load(Path(__file__).parents[2] / "examples/skills")
    assert "imperative" in await skills.read_skill_resource("commit-message", "references/style.md")


def test_importing_skills_loads_no_sdk_and_no_http_client():
    code = "import sys, actorcache.prompt.skills; print({'mcp', 'httpx2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
