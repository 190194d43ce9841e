"""Where each client keeps its MCP servers."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

Address = tuple[str, ...]
# VS Code has `servers`, in its settings under `mcp`. Codex has `mcp_servers`.
_SECTIONS = (("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp_servers",))


def configs() -> list[tuple[str, Path]]:
    """Each client's files that exist, for this user and for the working folder."""
    home, here = Path.home(), Path.cwd()
    apps = user_config_path(roaming=True)
    known = {
        "Claude Code": [
            Path(os.environ.get("CLAUDE_CONFIG_DIR") or home, ".claude.json"),
            here / ".mcp.json",
        ],
        "Claude Desktop": [apps / "Claude/claude_desktop_config.json"],
        "Cursor": [folder / ".cursor/mcp.json" for folder in (home, here)],
        "VS Code": [apps / "Code/User/mcp.json", here / ".vscode/mcp.json"],
        "Gemini CLI": [folder / ".gemini/settings.json" for folder in (home, here)],
        "Codex": [
            Path(os.environ.get("CODEX_HOME") or home / ".codex", "config.toml"),
            here / ".codex/config.toml",
        ],
    }
    found = ((client, path) for client, paths in known.items() for path in paths)
    return [*dict.fromkeys(item for item in found if os.path.isfile(item[1]))]


def servers(data: Any) -> Iterator[Address]:
    """The address of each server's entry. Claude Code also has some for each project."""
    projects = (("projects", name, "mcpServers") for name in at(data, ("projects",)))
    for section in (*_SECTIONS, *projects):
        yield from ((*section, name) for name in at(data, section) if at(data, (*section, name)))


def at(data: Any, address: Address) -> dict[str, Any]:
    """The mapping at an address, or an empty one."""
    for step in address:
        data = data.get(step) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}
