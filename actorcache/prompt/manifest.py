"""Read a skill's SKILL.md. Authors often break the format, so this takes what is plainly meant."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from actorcache.log import log
from actorcache.prompt import folder as files
from actorcache.prompt.content import MAX_BYTES, SkillError

MANIFEST = "SKILL.md"
_FRONT_MATTER = re.compile(r"\s*(---[ \t]*\r?\n.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
# A key that we need, with the rest of its line and the indented or empty lines after it.
_FIELD = re.compile(r"^(name|description):(.*(?:\n(?:[ \t\r].*)?$)*)", re.MULTILINE)


class Manifest(NamedTuple):
    name: str
    description: str
    instructions: str


def read(folder: Path) -> Manifest:
    """Raises `SkillError`. The name and the description are as given, so they may not be text."""
    try:
        text = files.read(folder, MANIFEST, MAX_BYTES).decode("utf-8-sig")
        if (match := _FRONT_MATTER.match(text)) is None:
            raise SkillError("it must start with front matter between two '---' lines")
        front = _front_matter(match[1], folder)
    except (UnicodeError, yaml.YAMLError, RecursionError) as error:
        raise SkillError(str(error)) from error
    if "description" not in front:
        raise SkillError("its front matter needs a 'description'")
    if not front.get("name"):
        warn(folder, "it has no 'name', so it takes its folder's")
    return Manifest(
        front.get("name") or folder.name, front["description"], text[match.end() :].strip()
    )


def warn(folder: Path | None, fault: str, **fields: str) -> None:
    where = {} if folder is None else {"path": str(folder / MANIFEST)}
    log("warning", f"a skill breaks the format but is used: {fault}", **where, **fields)


def _front_matter(text: str, folder: Path) -> dict[str, Any]:
    try:
        front = _parse(text)
    except yaml.YAMLError:
        front = None
    if isinstance(front, dict) and not isinstance(front.get("description"), dict):
        return front
    # Each field is now read alone, so a fault in one that we don't need does no harm.
    front = {key: _value(key, written) for key, written in _FIELD.findall(text)}
    if "description" in front:
        warn(folder, "its front matter is faulty YAML; put values that hold ': ' in quotes")
    return front


def _value(key: str, written: str) -> Any:
    """A description that YAML can't read as text is a sentence that lacks its quotes."""
    is_sentence = key == "description" and not written.lstrip().startswith(("|", ">"))
    try:
        value = _parse(f"{key}: {written}")[key]
    except yaml.YAMLError:
        if not is_sentence:
            raise
        value = None
    return " ".join(written.split()) if is_sentence and not isinstance(value, str) else value


def _parse(text: str) -> Any:
    return yaml.load(text, yaml.BaseLoader)  # This loader leaves `2048` and `no` as text.
