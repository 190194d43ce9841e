"""Which entries an invalidation means, whether a user or a front end asks for it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from actorcache.config.templates import is_glob
from actorcache.core.drops import EVERYTHING, Drop, Tag
from actorcache.rules.rule import Rule
from actorcache.rules.tags import call_tag, exactly, named, user_tag

__all__ = ["Drop", "exactly", "select"]


def select(
    tool: str | None = None,
    tags: Iterable[str] | None = None,
    user: str | None = None,
    calls: Iterable[tuple[Rule, Mapping[str, Any]]] | None = None,
) -> Drop:
    """The entries that match all that is given. `calls` is one call under each rule of `tool`."""
    within: list[Tag] = [] if user is None else [user_tag(str(user))]
    if calls is not None and (tool is None or tags is not None or is_glob(tool)):
        raise TypeError("arguments= needs tool= with one tool's name, and no tags=")
    if tags is not None:
        if tool is not None and is_glob(tool):
            raise TypeError("tags go with one tool's name, not with a glob")
        within += [] if tool is None else [f"tool:{tool}"]
        drop = named([tags] if isinstance(tags, str) else tags)
    elif tool is not None:
        drop = named([f"tool:{tool}"])
        if calls is not None:
            with suppress(Exception):  # Arguments that make no key leave the whole tool to go.
                keys = [rule.keys.call(arguments, None) for rule, arguments in calls if rule.keys]
                drop = Drop(frozenset(map(call_tag, keys)))
    else:
        return Drop(frozenset(within)) if within else EVERYTHING
    return Drop(drop.tags, drop.globs, tuple(within))
