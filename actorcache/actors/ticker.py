"""The task that has the owner sweep, and publishes snapshots. Expiry does not depend on it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from actorcache.actors.messages import Sweep
from actorcache.actors.owner import Owner

T = TypeVar("T")


class Ticker(Generic[T]):
    def __init__(self, owner: Owner, snapshot: Callable[[], Awaitable[T]]) -> None:
        self._owner = owner
        self._snapshot = snapshot
        self._subscribers: dict[MemoryObjectSendStream[T], MemoryObjectReceiveStream[T]] = {}

    async def run(self, interval: float) -> None:
        while True:
            await anyio.sleep(interval)
            self._owner.send(Sweep())
            if self._subscribers:
                snapshot = await self._snapshot()
                for send, receive in self._subscribers.items():
                    with suppress(anyio.WouldBlock):
                        receive.receive_nowait()  # A slow subscriber gets only the latest.
                    send.send_nowait(snapshot)

    def close(self) -> None:
        while self._subscribers:
            self._subscribers.popitem()[0].close()

    @contextmanager
    def subscribe(self, first: T) -> Iterator[AsyncIterator[T]]:
        send, receive = anyio.create_memory_object_stream[T](1)
        with send, receive:
            send.send_nowait(first)
            if self._owner.running:
                self._subscribers[send] = receive
            else:
                send.close()
            try:
                yield receive
            finally:
                self._subscribers.pop(send, None)
