"""The commands of the servers that tests put behind the cache."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NPM_PACKAGES = HERE.parents[1] / "node_modules" / "@modelcontextprotocol"


def missing(what):
    """Skip the test; in CI, where everything is installed, fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing; run `make test`")


def scripted(*options):
    # Without `site` it starts in a few milliseconds, and coverage leaves it alone.
    return [sys.executable, "-I", "-S", str(HERE / "script.py"), *map(str, options)]


def python_server(name, *options):
    """`mcp-server-NAME` from PyPI: git, time or fetch."""
    if importlib.util.find_spec(f"mcp_server_{name}") is None:
        missing(f"mcp-server-{name}")
    return [sys.executable, "-m", f"mcp_server_{name}", *map(str, options)]


def node_server(name, *options):
    """`@modelcontextprotocol/server-NAME` from npm: such as filesystem or memory."""
    node = shutil.which("node")
    script = NPM_PACKAGES / f"server-{name}" / "dist" / "index.js"
    if node is None or not script.exists():
        missing(f"Node or @modelcontextprotocol/server-{name}")
    return [node, str(script), *map(str, options)]


def sqlite_server(*options):
    program = Path(sys.prefix, "sqlite-server", "bin", "mcp-server-sqlite")
    if not program.exists():
        missing("mcp-server-sqlite")
    return [str(program), *map(str, options)]


def playwright_server(*options):
    script = NPM_PACKAGES.with_name("@playwright") / "mcp" / "cli.js"
    if shutil.which("node") is None or not script.exists():
        missing("Node or @playwright/mcp")
    return [shutil.which("node"), str(script), "--headless", "--isolated", *map(str, options)]


def git(folder, *words):
    """Run git as a user would in a shell."""
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", *map(str, words)]
    subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)


def git_repository(path):
    """Make a repository for the git server, with one commit: "Add notes", of notes.txt."""
    path.mkdir()
    (path / "notes.txt").write_text("one\n")
    for command in (
        ["init", "--initial-branch=main"],
        ["config", "user.name", "Ann"],
        ["config", "user.email", "ann@example.com"],
        ["add", "notes.txt"],
        ["commit", "--message=Add notes"],
    ):
        git(path, *command)
    return path
