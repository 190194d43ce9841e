import os
from typing import Annotated

import typer

from actorcache.cli import options
from actorcache.cli.stats import NONE_RUNNING, running
from actorcache.cli.terminal import fail, printable, say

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
    """Drop entries from your running proxies, or from a storage and all who share it."""
    import anyio

    from actorcache.config import Config, ConfigError
    from actorcache.extras import MissingExtra
    from actorcache.rules.selection import select
    from actorcache.storage import clearing
    from actorcache.storage.backend import backend_for, describe

    try:
        Config(storage=storage)
        drop = select(tool, tags)
        if storage is None:
            return _clear_proxies(tool, tags)
        backend = backend_for(storage)
    except (ConfigError, MissingExtra, TypeError) as error:
        fail(str(error))
    if "://" not in backend.name and not os.path.exists(backend.name):
        fail(f"there is no storage at {backend.name}", 1)

    async def main() -> int:
        with anyio.fail_after(PATIENCE):
            return await clearing.clear(backend, drop)

    try:
        count = anyio.run(main)
    except Exception as error:
        fail(f"can't clear {backend.name}: {describe(error)}", 1)
    print(_dropped(count))


def _clear_proxies(tool: str | None, tags: list[str] | None) -> None:
    import anyio

    from actorcache.control import client, protocol

    if not all(map(str.isprintable, [tool or "", *(tags or ())])):
        fail("--tool and --tag must be printable text")
    request = protocol.Request(protocol.VERSION, "clear", tool, tags)
    replies = anyio.run(client.ask_all, running(), request)
    if not replies:
        print(f"{NONE_RUNNING}; to clear a storage, give --storage")
    for pid, reply in replies:
        if reply.error:
            say(f"the proxy with pid {pid} {reply.error}")
        else:
            print(printable(f"{reply.label} (pid {pid}): {_dropped(reply.dropped)}"))
    if any(reply.error for _, reply in replies):
        raise SystemExit(1)


def _dropped(count: int) -> str:
    return f"dropped {count} {'entry' if count == 1 else 'entries'}"
