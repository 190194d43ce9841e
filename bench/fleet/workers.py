"""The rules, the storages and the worker processes that the loads have in common."""

import multiprocessing
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import anyio

from actorcache import Config, ToolCache
from tests.servers.redis_server import RedisServer

RULES = {
    "ttl": "1h",
    "cacheable_tools": [{"name": name, "tags": ["item:{id}"]} for name in ("search", "get")],
    "writing_tools": [
        {"name": "reindex", "invalidates": ["tool:search"]},
        {"name": "set", "invalidates": ["item:{id}"]},
    ],
}


@dataclass(frozen=True)
class Storage:
    folder: Path
    redis: RedisServer | None

    @property
    def location(self) -> str:
        return self.redis.url if self.redis else str(self.folder / "cache.db")


@contextmanager
def new_storage(name: str) -> Iterator[Storage]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        redis = stack.enter_context(RedisServer(folder)) if name == "Redis" else None
        yield Storage(Path(folder), redis)


def worker(location: str, **settings: Any) -> ToolCache:
    return ToolCache(Config(**RULES | {"storage": location} | settings))


async def call(cache: ToolCache, tool: str, id: Any, answer: Any = "") -> Any:
    async def run() -> Any:
        return answer

    return await cache.call(tool, {"id": id}, run)


async def each(items: Iterable[Any], work: Callable[[Any], Awaitable[Any]], callers: int) -> None:
    left = iter(items)

    async def caller() -> None:
        for item in left:
            await work(item)

    async with anyio.create_task_group() as tasks:
        for _ in range(callers):
            tasks.start_soon(caller)


@contextmanager
def elsewhere(job: Callable[..., Awaitable[None]], *arguments: Any) -> Iterator[Connection]:
    """Run a job in another process. Its first argument is the other end of the pipe."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=anyio.run, args=(job, theirs, *arguments))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()


async def receive(pipe: Connection) -> Any:
    await anyio.wait_readable(pipe)
    return pipe.recv()
