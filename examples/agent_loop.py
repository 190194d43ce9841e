"""An agent's loop with every part of actorcache in it. No model is called: scripts stand in.

    python examples/agent_loop.py REPOSITORY FOLDER

It needs `mcp` and `mcp-server-git`. The server's description is kept in FOLDER.
"""

import sys
from functools import partial
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters

from actorcache import Config, ToolCache
from actorcache.prompt import DescriptionCache, PrefixStabilityManager, Skills, encode_tools


async def scripted_summary(tools):
    """Stands in for the model call that would describe the server."""
    print("asking the (scripted) model for a description")
    return f"A git server with {len(tools)} tools."


def scripted_turns(repository):
    """Stands in for the tool calls that a model would choose."""
    status = "git_status", {"repo_path": repository}
    style = "read_skill_resource", {"skill": "commit-message", "path": "references/style.md"}
    return [status, ("git_log", {"repo_path": repository}), status, style]


async def main(repository, folder):
    argv = [sys.executable, "-m", "mcp_server_git", "--repository", repository]
    server = StdioServerParameters(command=argv[0], args=argv[1:])
    config = Config(read_only=True, unlisted_tools="flush")
    async with Client(server) as client, ToolCache(config) as cache:
        skills = Skills.load(Path(__file__).parent / "skills", cache)
        tools = (await client.list_tools()).tools
        hints = {tool.name: tool.annotations and tool.annotations.read_only_hint for tool in tools}
        description = await DescriptionCache("scripted", 1, folder).fetch(
            argv, client.server_info, tools, partial(scripted_summary, tools)
        )
        system = f"{description}\nSkills: {await skills.list_skills()}"
        prefix = PrefixStabilityManager()

        for name, arguments in scripted_turns(repository):
            # A real loop would send `system` and `block` to the provider here.
            block, warnings = encode_tools(tools, "anthropic", mode="suffix")
            drift = prefix.check(system, block)
            if name == "read_skill_resource":
                text = await skills.read_skill_resource(**arguments)
            else:
                run = partial(client.call_tool, name, arguments)
                result = await cache.call(name, arguments, run, read_only_hint=hints[name])
                text = result.content[0].text
            print(f"prefix {drift}, {len(warnings)} warnings; {name}: {text.splitlines()[0]}")
        print(f"hits: {(await cache.snapshot()).hits}")


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:3])
