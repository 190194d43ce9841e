"""The task that has the owner sweep, and publishes snapshots. Expiry does not depend on it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Generic, Self, TypeVar

import anyio

from actorcache.actors.messages import Sweep
from actorcache.actors.owner import Owner
from actorcache.actors.signals import Loop, block, running_loop, signal_on

T = TypeVar("T")


class Subscription(Generic[T]):
    """Snapshots, for `async for` on any loop or for `for` on a thread. It keeps only the latest."""

    def __init__(self, owner: Owner, first: T) -> None:
        self._owner = owner
        self._latest = deque([first], maxlen=1)
        self._signal = signal_on(None)

    def put(self, *snapshot: T) -> None:
        """With no snapshot, this only has the reader look whether the owner still runs."""
        self._latest.extend(snapshot)
        self._signal.set()

    def __aiter__(self) -> Self:
        return self

    def __iter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if not await self._has_more(running_loop()):
            raise StopAsyncIteration
        return self._latest.pop()

    def __next__(self) -> T:
        if not block(self._has_more(None)):
            raise StopIteration
        return self._latest.pop()

    async def _has_more(self, loop: Loop | None) -> bool:
        owner = self._owner
        while True:
            self._signal = signal_on(loop)
            if self._latest or not owner.running:
                return bool(self._latest)
            if owner.thread == get_ident() and loop is not owner.loop:
                raise RuntimeError("no snapshot can come while this blocks the cache's own loop")
            await self._signal.wait()


class Ticker(Generic[T]):
    def __init__(self, owner: Owner, snapshot: Callable[[], T]) -> None:
        self._owner = owner
        self._snapshot = snapshot
        self._subscriptions: set[Subscription[T]] = set()

    async def run(self, interval: Callable[[], float]) -> None:
        while True:
            await anyio.sleep(interval())
            self._owner.send(Sweep())
            if self._subscriptions:
                await self._owner.drained()
                self._publish(self._snapshot())

    def close(self) -> None:
        """End the subscriptions, once the owner has closed."""
        self._publish()

    def _publish(self, *snapshot: T) -> None:
        for subscription in tuple(self._subscriptions):
            subscription.put(*snapshot)

    @contextmanager
    def subscribe(self) -> Iterator[Subscription[T]]:
        self._subscriptions.add(subscription := Subscription(self._owner, self._snapshot()))
        try:
            yield subscription
        finally:
            self._subscriptions.discard(subscription)
