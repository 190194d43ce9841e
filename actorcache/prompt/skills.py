"""Skills in the Agent Skills format, and the three tools that disclose them step by step."""

import json
import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, Self
from unicodedata import normalize

import yaml
from anyio import to_thread

from actorcache.cache import ToolCache
from actorcache.caller import Caller
from actorcache.prompt import folder as files
from actorcache.prompt.content import MAX_BYTES, Binary, SkillError, Text, check_size
from actorcache.prompt.resources import FileResource, SkillResource

MANIFEST = "SKILL.md"
_FRONT_MATTER = re.compile(r"\ufeff?(---[ \t]*\r?\n.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_NAME = re.compile(r"[^\W_]+(-[^\W_]+)*")


@dataclass
class Skill:
    """Its resources are the handles in `resources`, by path, and the files in `folder`."""

    name: str
    description: str
    instructions: str = ""
    resources: dict[str, SkillResource] = field(default_factory=dict)
    folder: Path | None = None

    def __post_init__(self) -> None:
        name, description = self.name, self.description
        if not (isinstance(name, str) and _NAME.fullmatch(name) and name == name.lower()):
            raise SkillError(
                f"'name' must be lowercase letters, digits and single hyphens: {name!r}"
            )
        if len(name) > 64:
            raise SkillError("'name' is over 64 characters")
        if not (isinstance(description, str) and description.strip() and len(description) <= 1024):
            raise SkillError("'description' must be text of 1 to 1024 characters")

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Read a folder's SKILL.md, and no other file."""
        folder = Path(os.path.abspath(folder))
        try:
            text = files.read(folder, MANIFEST, MAX_BYTES).decode()
            if (match := _FRONT_MATTER.match(text)) is None:
                raise SkillError("it must start with front matter between two '---' lines")
            # This loader leaves `name: 2048` and `name: no` as text.
            front = yaml.load(match[1], yaml.BaseLoader)
            if not isinstance(front, dict) or not {"name", "description"} <= front.keys():
                raise SkillError("its front matter needs 'name' and 'description'")
            skill = cls(
                front["name"], front["description"], text[match.end() :].strip(), {}, folder
            )
            if normalize("NFKC", skill.name) != normalize("NFKC", folder.name):
                raise SkillError(f"'name' is {skill.name!r}, but must be the folder's name")
        except (SkillError, UnicodeError, yaml.YAMLError) as error:
            raise SkillError(f"{folder / MANIFEST}: {error}") from error
        return skill


class Skills:
    """A set of skills. Their files are read through `cache`; no resource may pass `max_bytes`."""

    def __init__(
        self, skills: Iterable[Skill], cache: ToolCache | None = None, *, max_bytes: int = MAX_BYTES
    ) -> None:
        self._cache, self._max_bytes = cache, max_bytes
        self._skills: dict[str, Skill] = {}
        for skill in sorted(skills, key=lambda skill: skill.name):
            if skill.name in self._skills:
                raise SkillError(f"two skills are named {skill.name!r}")
            self._skills[skill.name] = skill

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        cache: ToolCache | None = None,
        *,
        max_bytes: int = MAX_BYTES,
    ) -> Self:
        """The skills in a folder's subfolders, or the one skill that it is."""
        root = Path(folder)
        found = list(root.glob(MANIFEST)) or list(root.glob(f"*/{MANIFEST}"))
        if not found and not root.is_dir():
            raise SkillError(f"{root} is not a folder")
        return cls([Skill.load(path.parent) for path in found], cache, max_bytes=max_bytes)

    def __getitem__(self, name: str) -> Skill:
        if name not in self._skills:
            raise SkillError(f"no skill is named {name!r}; there are {list(self._skills)}")
        return self._skills[name]

    async def list_skills(self) -> list[dict[str, str]]:
        return [{"name": s.name, "description": s.description} for s in self._skills.values()]

    async def activate_skill(self, name: str) -> dict[str, Any]:
        skill = self[name]
        paths = set(skill.resources)
        if skill.folder is not None:
            paths |= set(await to_thread.run_sync(files.listing, skill.folder)) - {MANIFEST}
        return {"name": name, "instructions": skill.instructions, "resources": sorted(paths)}

    async def read_skill_resource(
        self, skill: str, path: str, *, caller: Caller | None = None
    ) -> str | dict[str, Any]:
        """What the model may see: text in full, and of a binary its type, size and digest."""
        content = await self.read(skill, path, caller=caller)
        if isinstance(content, Text):
            return content.text
        return {
            "mime_type": content.mime_type,
            "size_bytes": content.size_bytes,
            "sha256": sha256(content.data).hexdigest(),
        }

    async def read(self, skill: str, path: str, *, caller: Caller | None = None) -> Text | Binary:
        """The content itself, for the host."""
        found = self[skill]
        if (resource := found.resources.get(path)) is None:
            if found.folder is None:
                raise SkillError(f"{skill!r} has no {path!r}; it has {sorted(found.resources)}")
            resource = FileResource(
                found.folder, path, cache=self._cache, max_bytes=self._max_bytes
            )
        content = await resource.read(caller)
        check_size(content.size_bytes, self._max_bytes)
        return content

    def register(self, server: Any, *, caller: Callable[[], Caller | None] = lambda: None) -> None:
        """Add the three tools to an MCPServer or a FastMCP. `caller` says whose request it is."""
        refusal = _tool_error(server)
        hints = sys.modules["mcp_types"].ToolAnnotations(read_only_hint=True)

        async def answer(call: Awaitable[Any]) -> str:
            try:
                result = await call
            except SkillError as error:  # Servers hide the text of any error but their own.
                raise refusal(str(error)) from error
            return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)

        async def list_skills() -> str:
            """List the skills, each with its name and when to use it."""
            return await answer(self.list_skills())

        async def activate_skill(name: str) -> str:
            """Get a skill's instructions and the paths of its resources."""
            return await answer(self.activate_skill(name))

        async def read_skill_resource(skill: str, path: str) -> str:
            """Read a skill's resource by its path. A binary gives its type, size and SHA-256."""
            return await answer(self.read_skill_resource(skill, path, caller=caller()))

        # Structured output would send each text twice.
        plain = {"output_schema": None} if _is_fastmcp(server) else {"structured_output": False}
        for tool in (list_skills, activate_skill, read_skill_resource):
            server.tool(annotations=hints, **plain)(tool)


def _is_fastmcp(server: object) -> bool:
    return "fastmcp" in sys.modules and isinstance(server, sys.modules["fastmcp"].FastMCP)


def _tool_error(server: object) -> Any:
    if _is_fastmcp(server):
        return sys.modules["fastmcp.exceptions"].ToolError
    sdk = sys.modules.get("mcp.server.mcpserver")
    if sdk is None or not isinstance(server, sdk.MCPServer):
        raise TypeError(f"server must be an MCPServer or a FastMCP, not a {type(server).__name__}")
    return sdk.exceptions.ToolError
