"""Run a command's main task on the chosen loop."""

import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeAlias

import anyio

from actorcache.cli.terminal import fail, say
from actorcache.control import totals
from actorcache.control.server import label, offered
from actorcache.mcp.stdio.client import RequestFailed
from actorcache.mcp.stdio.proxy import ServerEnded
from actorcache.mcp.upstream import Upstream

Reload: TypeAlias = Callable[[], Awaitable[None]] | None


@asynccontextmanager
async def serving(upstream: Upstream, server: list[str] | str) -> AsyncIterator[None]:
    """Run the cache of one conversation, keep its totals, and let the commands reach it."""
    engine = upstream.engine
    async with (
        engine.running(),
        totals.kept(engine, upstream.usage, lambda: upstream.named(label(server))),
        offered(engine, server, say),
    ):
        yield


def run(
    main: Callable[[], Awaitable[int | None]],
    loop: str,
    drain: Callable[[], None] | None = None,
    reload: Reload = None,
) -> None:
    """Exits with the status that `main` returns, if not 0, or as a shell would on a signal.

    With `drain`, the first signal calls that instead. With `reload`, each SIGHUP calls that.
    """
    status: int | None = None
    failure: Exception | None = None

    async def watch(scope: anyio.CancelScope) -> None:
        nonlocal status, drain
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async for number in signals:
                if number == signal.SIGHUP and reload is not None:
                    await reload()
                elif drain is not None:
                    drain()
                    drain = None
                else:
                    status = 128 + number
                    return scope.cancel()

    async def supervise() -> None:
        nonlocal status, failure
        async with anyio.create_task_group() as tasks:
            if sys.platform != "win32":
                tasks.start_soon(watch, tasks.cancel_scope)
            try:
                status = await main()
            except* (ServerEnded, RequestFailed) as group:
                failure = group
            tasks.cancel_scope.cancel()

    anyio.run(supervise, backend=loop)
    while isinstance(failure, ExceptionGroup):
        failure = failure.exceptions[0]
    if failure is not None:
        fail(str(failure), failure.status if isinstance(failure, ServerEnded) else 1)
    if status:
        raise SystemExit(status)
