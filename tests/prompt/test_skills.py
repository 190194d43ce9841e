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


def write(folder, front):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_bytes(f"---\n{front}\n---\nDo it.".encode(errors="surrogateescape"))
    return folder


async def names(skills):
    return [skill["name"] for skill in await skills.list_skills()]


@pytest.mark.parametrize(
    ("front", "why"),
    [
        ("name: demo", "needs a 'description'"),
        ("- a list", "needs a 'description'"),
        ("name: [\ndescription: d", "expected"),
        ("name: [a]\ndescription: d", "'name' must be text"),
        ("name: demo\ndescription:", "'description' must be text"),
        ("name: demo\ndescription: |\n    a\n  b", "expected"),
        ("name: demo\ndescription: \udcff", "can't decode"),
    ],
)
async def test_a_skill_that_cannot_be_read_is_named_and_the_rest_load(tmp_path, capsys, front, why):
    bad = write(tmp_path / "demo", front)
    for load, folder in (Skill.load, bad), (Skills.load, bad), (Skills.load, tmp_path):
        with pytest.raises(SkillError, match=f"(?s)SKILL.md: .*{why}"):
            load(folder)
    write(tmp_path / "good", "name: good\ndescription: d")
    assert await names(Skills.load(tmp_path)) == ["good"]
    last = capsys.readouterr().err.splitlines()[-1]
    assert "is left out" in last and str(bad / "SKILL.md") in last


@pytest.mark.parametrize(
    ("front", "name", "description", "why"),
    [
        (f"name: demo\ndescription: {'d' * 1068}", "demo", "d" * 1068, "over 1024"),
        ("name: Demo_1\ndescription: d", "Demo_1", "d", "lowercase"),
        (f"name: {'a' * 65}\ndescription: d", "a" * 65, "d", "over 64"),
        ("name: other\ndescription: d", "other", "d", "its folder's name"),
        ("description: d", "demo", "d", "no 'name'"),
        ("name: demo\ndescription: Use when: asked", "demo", "Use when: asked", "quotes"),
        ("description: A: b\r\n  c\r\n\r\n  d\r\nname: 'demo'\r", "demo", "A: b c d", "quotes"),
        ("name: demo\ndescription:\n  Use when: asked", "demo", "Use when: asked", "quotes"),
        ('name: demo\ndescription: "A" or `b`', "demo", '"A" or `b`', "quotes"),
        ("name: demo\nhint: [a] [b]\ndescription: >-\n  a: b\n  c", "demo", "a: b c", "quotes"),
    ],
    ids=range(10),
)
def test_a_skill_whose_meaning_is_plain_loads_with_a_warning(
    tmp_path, capsys, front, name, description, why
):
    folder = write(tmp_path / "demo", front)
    assert Skills.load(tmp_path)[name].description == description
    warnings = capsys.readouterr().err
    assert why in warnings and str(folder / "SKILL.md") in warnings


async def test_a_copied_folder_does_not_take_the_originals_name(tmp_path, capsys):
    for folder in "a-copy", "demo", "z-copy":
        write(tmp_path / folder, f"name: demo\ndescription: {folder}")
    assert await Skills.load(tmp_path).list_skills() == [{"name": "demo", "description": "demo"}]
    assert capsys.readouterr().err.count("has the name 'demo' too") == 2


async def test_loading_the_folder_above_the_skills_says_where_they_are(tmp_path, capsys):
    write(tmp_path / "skills/demo", "name: demo\ndescription: d")
    write(tmp_path / "skills/demo/part", "name: part\ndescription: d")
    assert await names(Skills.load(tmp_path)) == []
    assert f"load it too path='{tmp_path}/skills'" in capsys.readouterr().err
    skills = Skills.load(tmp_path / "skills")
    assert (await skills.activate_skill("demo"))["resources"] == ["part/SKILL.md"]
    assert (await names(skills), capsys.readouterr().err) == (["demo"], "")


def test_a_wrong_name_among_many_skills_gets_a_short_answer():
    skills = Skills(Skill(name, "d") for name in ["review", *map(str, range(400))])
    with pytest.raises(SkillError, match=r"did you mean 'review'\?$"):
        skills["reveiw"]
    with pytest.raises(SkillError, match=r"'x'; list_skills has their names$"):
        skills["x"]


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
