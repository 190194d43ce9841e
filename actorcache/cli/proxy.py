from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from actorcache.cli import options
from actorcache.cli.terminal import fail, say

if TYPE_CHECKING:
    from actorcache.cli.running import Reload
    from actorcache.mcp.upstream import Upstream


def proxy(
    context: typer.Context,
    config: options.ConfigFile = None,
    cache: options.Cache = None,
    read_only: options.ReadOnly = False,
    ttl: options.Ttl = None,
    storage: options.Storage = None,
    observe: options.Observe = None,
    loop: options.EventLoop = options.Loop.asyncio,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="An HTTP server, in place of a command."),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Where to serve --url. No host means loopback."),
    ] = None,
    auto: options.Auto = False,
) -> None:
    """Stand in front of an MCP server, and answer repeated reads."""

    def make_upstream() -> "tuple[Upstream, Reload]":
        flags = cache, read_only, ttl, storage, auto
        server, reloads = url or context.obj, config is not None
        upstream = options.upstream(options.load(config, *flags), server, observe, auto, reloads)
        return upstream, None if config is None else options.reloader(upstream, config, *flags)

    if url is None and listen is None:
        _over_stdio(context.obj, make_upstream, loop)
    elif url is None or listen is None or context.obj:
        fail("give either '-- COMMAND', or both --url URL and --listen [HOST:]PORT")
    elif auto:
        fail("--auto follows one conversation, so it can't serve --listen; use --read-only")
    else:
        from actorcache.cli.listen import over_http

        over_http(url, listen, make_upstream, loop)


def _over_stdio(
    command: list[str], make_upstream: "Callable[[], tuple[Upstream, Reload]]", loop: str
) -> None:
    # The server starts while we import the rest.
    with options.start(command) as child:
        from actorcache.cli.running import run
        from actorcache.control import totals
        from actorcache.control.server import label, offered
        from actorcache.mcp.stdio.proxy import relay

        upstream, reload = make_upstream()

        async def main() -> None:
            engine = upstream.engine
            async with (
                engine.running(),
                totals.kept(engine, upstream.usage, lambda: upstream.named(label(command))),
                offered(engine, command, say),
            ):
                await relay(upstream, child)

        run(main, loop, reload=reload)
