import typer

from actorcache.cli import options
from actorcache.cli.terminal import say


def proxy(
    context: typer.Context,
    config: options.ConfigFile = None,
    cache: options.Cache = None,
    read_only: options.ReadOnly = False,
    ttl: options.Ttl = None,
    loop: options.EventLoop = options.Loop.asyncio,
) -> None:
    """Stand in front of an MCP server, and answer repeated reads."""
    # The server starts while we import the rest.
    with options.start(context.obj) as child:
        from actorcache.cli.running import run
        from actorcache.engine import Engine
        from actorcache.mcp.stdio.proxy import relay
        from actorcache.mcp.upstream import one_server

        settings = options.load(config, cache, read_only, ttl)
        if not (settings.cacheable_tools or settings.read_only):
            say("nothing is chosen for caching, so this only relays; add --read-only or --cache")

        async def main() -> None:
            engine = Engine(one_server(settings))
            async with engine.running():
                await relay(engine, child)

        run(main, loop)
