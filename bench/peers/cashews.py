from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cashews import Cache

from bench.peers import Tool
from bench.workload import CAPACITY, TTL


@asynccontextmanager
async def cached(tool: Tool) -> AsyncIterator[Tool]:
    cache = Cache()
    cache.setup("mem://", size=CAPACITY)
    try:
        yield cache(ttl=TTL)(tool)
    finally:
        await cache.close()
