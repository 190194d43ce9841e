from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from actorcache.cli import options
from actorcache.cli.terminal import fail, say

if TYPE_CHECKING:
    from actorcache.config import Config
    from actorcache.engine import Engine


def proxy(
    context: typer.Context,
    config: options.ConfigFile = None,
    cache: options.Cache = None,
    read_only: options.ReadOnly = False,
    ttl: options.Ttl = None,
    loop: options.EventLoop = options.Loop.asyncio,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="An HTTP server, in place of a command."),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Where to serve --url. No host means loopback."),
    ] = None,
) -> None:
    """Stand in front of an MCP server, and answer repeated reads."""
    make_engine = partial(_engine, partial(options.load, config, cache, read_only, ttl))
    if url is None and listen is None:
        _over_stdio(context.obj, make_engine, loop)
    elif url is None or listen is None or context.obj:
        fail("give either '-- COMMAND', or both --url URL and --listen [HOST:]PORT")
    else:
        from actorcache.cli.listen import over_http

        over_http(url, listen, make_engine, loop)


def _engine(load: Callable[[], "Config"]) -> "Engine":
    from actorcache.engine import Engine
    from actorcache.mcp.upstream import one_server

    config = load()
    if not (config.cacheable_tools or config.read_only):
        say("nothing is chosen for caching, so this only relays; add --read-only or --cache")
    return Engine(one_server(config))


def _over_stdio(command: list[str], make_engine: Callable[[], "Engine"], loop: str) -> None:
    # The server starts while we import the rest.
    with options.start(command) as child:
        from actorcache.cli.running import run
        from actorcache.mcp.stdio.proxy import relay

        engine = make_engine()

        async def main() -> None:
            async with engine.running():
                await relay(engine, child)

        run(main, loop)
