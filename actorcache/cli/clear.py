import os
from typing import Annotated

import typer

from actorcache.cli import options
from actorcache.cli.terminal import fail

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
    """Drop entries from a storage, and from the memory of all who share it."""
    import anyio

    from actorcache.config import Config, ConfigError
    from actorcache.decorator import Functions
    from actorcache.extras import MissingExtra
    from actorcache.rules import Rules
    from actorcache.storage import actor
    from actorcache.storage.backend import backend_for

    if storage is None:
        fail("give --storage PATH or URL")
    try:
        drop = Functions(Rules(Config(storage=storage))).select(tool, None, tags, None)
        backend = backend_for(storage)
    except (ConfigError, MissingExtra, TypeError) as error:
        fail(str(error))
    if "://" not in backend.name and not os.path.exists(backend.name):
        fail(f"there is no storage at {backend.name}", 1)

    async def main() -> int:
        with anyio.fail_after(PATIENCE):
            return await actor.clear(backend, drop)

    try:
        count = anyio.run(main)
    except Exception as error:
        fail(f"can't clear {backend.name}: {actor.describe(error)}", 1)
    print(f"dropped {count} {'entry' if count == 1 else 'entries'}")
