from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiocache

from bench.peers import Tool
from bench.workload import TTL


@asynccontextmanager
async def cached(tool: Tool) -> AsyncIterator[Tool]:
    yield aiocache.cached(ttl=TTL)(tool)
