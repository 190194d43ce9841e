"""Each way to reach the cache, behind the one async interface that the machine's clients use."""

from contextlib import asynccontextmanager
from functools import partial
from math import inf

import anyio
from anyio import from_thread, to_thread
from anyio.lowlevel import current_token

DRIVERS = ["own loop", "other loop", "plain threads", "plain on its loop"]


@asynccontextmanager
async def running(cache, driver):
    if driver in ("own loop", "plain on its loop"):
        async with cache:
            yield cache if driver == "own loop" else PlainOnItsLoop(cache)
    else:
        with cache:
            yield cache if driver == "other loop" else PlainThreads(cache)


class PlainOnItsLoop:
    """All but whole calls are plain, and block the owner's loop while they run."""

    def __init__(self, cache):
        self._blocking, self.call = cache.blocking, cache.call

    def __getattr__(self, name):
        async def method(*args, **kwargs):
            return getattr(self._blocking, name)(*args, **kwargs)

        return method


class Stopped(BaseException):
    """What ends a plain tool, as Ctrl-C would, where a task would be cancelled."""


class PlainThreads:
    """Whatever can wait for another call does so on a thread of its own."""

    def __init__(self, cache):
        self._blocking = cache.blocking
        self._limiter, self._token = anyio.CapacityLimiter(inf), current_token()
        self._settling = PlainOnItsLoop(cache)

    def __getattr__(self, name):
        return getattr(self._settling, name)

    async def _on_a_thread(self, function):
        return await to_thread.run_sync(function, limiter=self._limiter)

    async def lookup(self, *args, **kwargs):
        return await self._on_a_thread(partial(self._blocking.lookup, *args, **kwargs))

    async def call(self, tool, arguments, run, **options):
        plain = partial(from_thread.run, run, token=self._token)
        return await self._on_a_thread(
            partial(self._blocking.call, tool, arguments, plain, **options)
        )
