from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import cachebox

from bench.peers import Tool
from bench.workload import CAPACITY, TTL


@asynccontextmanager
async def cached(tool: Tool) -> AsyncIterator[Tool]:
    yield cachebox.cached(cachebox.TTLCache(CAPACITY, TTL))(tool)
