from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from actorcache.cli import options
from actorcache.cli.terminal import printable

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


def _show(name: str, lines: Iterator[str]) -> None:
    print(printable(f"{name}: {next(lines)}"))
    for line in lines:
        print(f"  {printable(line)}")


def _read(read: "ReadConfig", config: "Config") -> Iterator[str]:
    from actorcache.rules import Rules
    from actorcache.tags import is_glob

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
    for path, pattern in read.when.items():
        yield f"only when {path} matches {pattern}; otherwise it is a write"


def _dropped(write: "WriteConfig") -> str:
    return "everything" if write.invalidates is None else ", ".join(write.invalidates) or "nothing"


def _seconds(seconds: float) -> str:
    return f"{seconds:.12g} s"
