import os
from typing import TYPE_CHECKING, Annotated

import typer

from actorcache.cli import options
from actorcache.cli.screen import NONE_RUNNING
from actorcache.cli.stats import running
from actorcache.cli.terminal import fail, printable, say

if TYPE_CHECKING:
    from actorcache.rules.selection import Drop

PATIENCE = 30


def clear(
    tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this tool's entries; may be a glob.")
    ] = None,
    tags: Annotated[
        list[str] | None,
        typer.Option("--tag", metavar="TAG", help="Only entries with this tag. Repeatable."),
    ] = None,
    storage: options.Storage = None,
) -> None:
    """Drop entries from your running proxies and from the storage of --auto, or from another."""
    from actorcache.config import Config, ConfigError
    from actorcache.rules.selection import select
    from actorcache.storage.usage import default_storage

    try:
        Config(storage=storage)
        drop = select(tool, tags)
    except (ConfigError, TypeError) as error:
        fail(str(error))
    if storage is not None:
        return print(_dropped(_clear_storage(storage, drop)))
    if not all(map(str.isprintable, [tool or "", *(tags or ())])):
        fail("--tool and --tag must be printable text")
    has_storage = (default := default_storage()).exists()
    try:
        if has_storage:
            print(printable(f"{default}: {_dropped(_clear_storage(str(default), drop))}"))
    finally:
        if not (_clear_proxies(tool, tags) or has_storage):
            print(f"{NONE_RUNNING}; to clear a storage, give --storage")


def _clear_storage(location: str, drop: "Drop") -> int:
    import anyio

    from actorcache.extras import MissingExtra
    from actorcache.storage import clearing
    from actorcache.storage.backend import backend_for, describe

    try:
        backend = backend_for(location)
    except MissingExtra as error:
        fail(str(error))
    if "://" not in backend.name and not os.path.exists(backend.name):
        fail(f"there is no storage at {backend.name}", 1)

    async def main() -> int:
        with anyio.fail_after(PATIENCE):
            return await clearing.clear(backend, drop)

    try:
        return anyio.run(main)
    except Exception as error:
        fail(f"can't clear {backend.name}: {describe(error)}", 1)


def _clear_proxies(tool: str | None, tags: list[str] | None) -> bool:
    """Returns whether any is running."""
    import anyio

    from actorcache.control import client, protocol

    request = protocol.Request(protocol.VERSION, "clear", tool, tags)
    replies = anyio.run(client.ask_all, running(), request)
    for pid, reply in replies:
        if reply.error:
            say(f"the proxy with pid {pid} {reply.error}")
        else:
            print(printable(f"{reply.label} (pid {pid}): {_dropped(reply.dropped)}"))
    if any(reply.error for _, reply in replies):
        raise SystemExit(1)
    return bool(replies)


def _dropped(count: int) -> str:
    return f"dropped {count} {'entry' if count == 1 else 'entries'}"
