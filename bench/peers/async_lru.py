from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from async_lru import alru_cache

from bench.peers import Tool
from bench.workload import CAPACITY, TTL


@asynccontextmanager
async def cached(tool: Tool) -> AsyncIterator[Tool]:
    yield alru_cache(maxsize=CAPACITY, ttl=TTL)(tool)
