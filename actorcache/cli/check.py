from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from actorcache.cli import options
from actorcache.cli.terminal import printable, say

if TYPE_CHECKING:
    from actorcache.config import Config, ReadConfig, WriteConfig


def check(file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Show the rule that each tool gets, or what is wrong with a config."""
    config = options.load(file)
    for read in config.cacheable_tools:
        _show(read.name, _read(read, config))
    for write in config.writing_tools:
        _show(write.name, iter([f"write; drops {_dropped(write)}"]))
    marked = f"cached for {_seconds(config.ttl)}" if config.read_only else "not cached"
    _show("other tools marked read-only", iter([marked]))
    unlisted = {
        "flush": "drops everything",
        "ignore": "drops nothing",
        None: "drops everything in a proxy or middleware, and nothing elsewhere",
    }[config.unlisted_tools]
    _show("all other tools", iter([f"not cached; each call {unlisted}"]))
    for warning in _warnings(config):
        say(f"warning: {warning}")


def _show(name: str, lines: Iterator[str]) -> None:
    print(printable(f"{name}: {next(lines)}"))
    for line in lines:
        print(f"  {printable(line)}")


def _read(read: "ReadConfig", config: "Config") -> Iterator[str]:
    from actorcache.config.templates import is_glob
    from actorcache.rules.rulebook import Rules

    if is_glob(read.name):
        config = config.model_copy(update={"tool_names": None})
    rule = Rules(config)[read.name]
    if (keys := rule.keys) is None:
        why = "it is not in tool_names" if rule.bypass == "not chosen" else "its limit is 0"
        yield f"read, never stored: {why}"
    else:
        whose = "per user" if keys.by_user else "shared by all users"
        yield f"read, cached for {_seconds(rule.terms.ttl)}, {whose}"
        if keys.fields is None:
            yield "key: all arguments" + (f" but {', '.join(keys.ignored)}" if keys.ignored else "")
        else:
            yield f"key: {', '.join(keys.fields) or 'the name alone'}; other arguments are ignored"
        if read.tags:
            yield f"tags: {', '.join(read.tags)}"
        if seconds := read.stale_while_revalidate:
            yield f"then served stale for {_seconds(seconds)} while it is refreshed"
        if seconds := read.stale_if_error:
            yield f"then served stale for {_seconds(seconds)} if the tool fails"
    for path, pattern in read.when.items():
        yield f"only when {path} matches {pattern}; otherwise it is a write"


def _warnings(config: "Config") -> Iterator[str]:
    from fnmatch import fnmatchcase

    from actorcache.config.templates import is_glob

    reads = config.cacheable_tools
    carried = {tag.partition(":")[0]: read.name for read in reads for tag in read.tags}
    dropped = {tag: write.name for write in config.writing_tools for tag in write.invalidates or ()}
    families = {tag.partition(":")[0]: name for tag, name in dropped.items()}
    for family, name in families.items():
        if family not in (*carried, "tool", "resource"):
            yield f"{name} invalidates the tag family {family!r}, which no tool carries"
    for family, name in carried.items():
        if family not in families:
            yield f"{name} carries the tag family {family!r}, which no write invalidates"
    if not config.read_only and not any(is_glob(read.name) for read in reads):
        for tag, name in dropped.items():
            plain = tag.startswith("tool:") and not {"{", "/"} & set(tag)
            if plain and not any(fnmatchcase(read.name, tag[5:]) for read in reads):
                yield f"{name} invalidates {tag!r}, which matches no cacheable tool"


def _dropped(write: "WriteConfig") -> str:
    return "everything" if write.invalidates is None else ", ".join(write.invalidates) or "nothing"


def _seconds(seconds: float) -> str:
    return f"{seconds:.12g} s"
