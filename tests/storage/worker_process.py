"""A worker process: `python -m tests.storage.worker_process SETTINGS`, with the settings as JSON.

It writes all that it sees to a history, one JSON object a line, timed by the machine's clock.
The truth is outside the cache: an account's version is the size of a file that writes append to.
"""

import json
import os
import random
import signal
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from actorcache import Config, ToolCache
from actorcache.actors import storage as actor
from actorcache.engine import lifetime
from actorcache.storage.backend import backend_for

ACCOUNTS = 16
RULES = {
    "ttl": 3600,
    "cacheable_tools": [
        {"name": "by_id", "tags": ["account:{id}"]},
        {"name": "by_name", "tags": ["account:{result.id}"]},
    ],
    "writing_tools": [
        {"name": "pay", "invalidates": ["account:{id}"]},
        {"name": "refund", "invalidates": ["account:{result.id}"]},
    ],
}


class Link:
    """One worker's way to a real storage. It tells `note` what happens, and can be `cut`."""

    def __init__(self, location, note=lambda kind: None):
        self._backend, self._note = backend_for(location), note
        self.name = self._backend.name
        self.cut = False
        self.waited = False  # For another worker's lease.
        self.successes = 0  # Since the last failure.

    @asynccontextmanager
    async def connect(self):
        try:
            async with self._backend.connect() as self._connection:
                yield self
        except BaseException:
            self.successes = 0
            self._note("cut off")
            raise

    async def exchange(self, realm, request):
        if self.cut:
            raise ConnectionError("the link is cut")
        reply = await self._connection.exchange(realm, request)
        self.successes += 1
        if self.successes == 2:  # This one carried the writes that were made during the first.
            self._note("back")
        if not self.waited and any(found.leased_at is not None for found in reply.found):
            self.waited = True
            self._note("waiting")
        return reply


class Worker:
    def __init__(self, name, folder, storage, ticket_timeout):
        self.name, self.folder = name, Path(folder)
        self._history = os.open(self.folder / f"{name}.history", os.O_WRONLY | os.O_APPEND)
        self._random = random.Random(name)
        self._parent = os.getppid()
        self._doomed = False
        lifetime.backend_for = lambda location: Link(location, self.note)
        self.cache = ToolCache(Config(**RULES, storage=storage, ticket_timeout=ticket_timeout))

    def note(self, kind, **fields):
        line = json.dumps({"kind": kind, "at": time.monotonic(), "worker": self.name, **fields})
        os.write(self._history, f"{line}\n".encode())

    async def read(self, account):
        async def run():
            version = (self.folder / f"account{account}").stat().st_size
            await anyio.sleep(self._random.choice([0, 0.002, 0.03]))
            return {"id": account, "version": version, "by": self.name, "loaded": time.monotonic()}

        calls = ("by_id", {"id": account}), ("by_name", {"name": f"name {account}"})
        start = time.monotonic()
        answer = await self.cache.call(*self._random.choice(calls), run)
        self.note("read", start=start, account=account, **answer)

    async def write(self, account):
        # Only a dying write changes account 0, so that no later write hides what it leaves stale.
        doomed = self._doomed
        account = 0 if doomed else account or 1

        async def run():
            await anyio.sleep(self._random.choice([0, 0.01]))
            with (self.folder / f"account{account}").open("ab", buffering=0) as file:
                file.write(b".")
                version = file.tell()
            self.note("landed", start=start, account=account, version=version)
            if doomed:
                os.kill(os.getpid(), signal.SIGKILL)
            return {"id": account, "version": version}

        calls = ("pay", {"id": account}), ("refund", {"order": f"order {account}"})
        start = time.monotonic()
        answer = await self.cache.call(*self._random.choice(calls), run)
        self.note("wrote", account=account, version=answer["version"])

    async def mix(self):
        """Read and write until killed. After SIGUSR1, die in the middle of the next write."""

        async def repeat(call, pause):
            while os.getppid() == self._parent:
                await call(self._random.randrange(ACCOUNTS))
                await anyio.sleep(self._random.uniform(0, pause))

        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "_doomed", True))
        async with self.cache, anyio.create_task_group() as tasks:
            tasks.start_soon(repeat, self.write, 0.25)
            for _ in range(3):
                tasks.start_soon(repeat, self.read, 0.02)

    async def crowd(self):
        """Make 50 equal reads at once, of a tool that answers when the file `release` exists."""

        async def run():
            self.note("ran")
            while not (self.folder / "release").exists():
                assert os.getppid() == self._parent
                await anyio.sleep(0.01)
            return self.name

        async def read():
            self.note("answer", by=await self.cache.call("by_id", {"id": 0}, run))

        async with self.cache, anyio.create_task_group() as tasks:
            for _ in range(50):
                tasks.start_soon(read)


def main(job, loop, limits, **settings):
    for name, seconds in limits.items():
        assert hasattr(actor, name)
        setattr(actor, name, seconds)
    anyio.run(getattr(Worker(**settings), job), backend=loop)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
