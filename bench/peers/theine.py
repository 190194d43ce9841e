from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from theine import Memoize

from bench.peers import Tool
from bench.workload import CAPACITY, TTL


@asynccontextmanager
async def cached(tool: Tool) -> AsyncIterator[Tool]:
    memoize = Memoize(CAPACITY, timedelta(seconds=TTL))
    try:
        yield memoize(tool)
    finally:
        memoize.cache.close()
