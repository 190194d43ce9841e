"""Misspelt writes, which would leave answers outdated with no sign of it.

In a library there is no list of all tools or all tags to check a config against. So a name is
suspect only if it is very like another.
"""

from collections.abc import Iterator

from actorcache.config import Config, WriteConfig
from actorcache.rules.fields import likely_name

_STEM = 3  # `set_user` and `get_user` are alike too, but they differ in their first letters.


def in_name(tool: str, config: Config) -> Iterator[str]:
    """For a tool that the config does not name, and that therefore drops nothing."""
    stem = tool[:_STEM].lower()
    names = tuple(w.name for w in config.writing_tools if w.name.lower().startswith(stem))
    if len(tool) < 256 and (meant := likely_name(tool, names)):
        yield f"this tool drops nothing, but writing_tools has {meant!r}; is that misspelt?"


def in_tags(write: WriteConfig, config: Config) -> Iterator[str]:
    carried = tuple(_family(tag) for read in config.cacheable_tools for tag in read.tags)
    for family in map(_family, write.invalidates or ()):
        if family not in carried and (meant := likely_name(family, carried)):
            yield f"no read in the config has the tag family {family!r}; did you mean {meant!r}?"


def _family(tag: str) -> str:
    return tag.partition(":")[0]
