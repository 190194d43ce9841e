"""The one task that changes the state. It never awaits anything but its channel."""

from collections import deque
from collections.abc import Callable
from math import inf

import anyio
from anyio.lowlevel import checkpoint, checkpoint_if_cancelled

from actorcache.actors import messages as m
from actorcache.actors.signals import Signal, signals
from actorcache.clock import Clock
from actorcache.core.entry import Entry
from actorcache.core.outbox import Outbox
from actorcache.core.state import State
from actorcache.core.ticket import Stage
from actorcache.log import log

SLICE = 256  # Entries swept, or messages handled, before other tasks get their turn.


class Owner:
    def __init__(self, state: State, clock: Clock) -> None:
        self.state = state
        self.running = False
        # Fresh hits read the index and add themselves here. They may do so only while `open`:
        # that is, while the owner runs and no message that outdates an entry is in the channel.
        self.hits: list[Entry] = []
        self.open = False
        self.last_lookup = -inf
        self.post: Callable[[Outbox], None] | None = None  # To the storage's actor.
        self.signal: Callable[[], Signal] = anyio.Event
        self._idle: Signal | None = None
        self._clock = clock
        self._outdating: set[int] = set()
        self._sweeping = False
        self._incoming = self._incoming_bytes = 0

    @property
    def will_evict(self) -> bool:
        """Whether the stores that are in the channel need more room than there is."""
        return not self.state.has_room(self._incoming, self._incoming_bytes)

    def start(self) -> None:
        """Accept messages from now on; `run` must follow."""
        # Unbounded, so that settling never waits. Each sender awaits a reply before it sends more
        # than one further message, so the number of tasks bounds it.
        self._send, self._receive = anyio.create_memory_object_stream[m.Message](inf)
        self.signal = signals()
        self.running = self.open = True

    def stop(self) -> None:
        """Accept no more. `run` returns once it has handled what was sent."""
        self.running = self.open = False
        self.signal = anyio.Event  # Later callers may be on another loop.
        self._send.close()
        if self._idle is not None:
            self._idle.set()

    def send(self, message: m.Message, *, outdates: bool = False) -> None:
        """Never blocks or raises. With `outdates`, no hit overtakes this message."""
        if not self.running:
            self._refuse(message)
            return
        if self.hits:  # They came first, and the order of use must say so.
            self._send.send_nowait(m.Hits(self._take_hits()))
        if type(message) is m.Store:
            self._incoming += 1
            self._incoming_bytes += message.loaded.size
        if outdates:
            self.open = False
            self._outdating.add(id(message))
        self._send.send_nowait(message)
        if (idle := self._idle) is not None:
            self._idle = None
            idle.set()

    async def drained(self, *, deliver: bool = False) -> None:
        """Wait until the state shows every hit and message so far; with `deliver`, the storage."""
        done = self.signal()
        self.send(m.Drain(done.set, deliver))
        await checkpoint_if_cancelled()  # asyncio would let a prompt reply beat the cancellation.
        await done.wait()

    async def run(self) -> None:
        batch: deque[m.Message] = deque()
        # Code that cleans up after a cancellation may still use the cache, so only `stop` ends it.
        with anyio.CancelScope(shield=True), self._receive:
            try:
                while True:
                    # The channel's own `receive` would cost each miss a further turn of the loop.
                    self._take(batch, SLICE)
                    if not (batch or self.running):
                        break
                    self._idle = idle = self.signal()
                    full = len(batch) == SLICE
                    self._handle_all(batch)
                    # A signal that is already set would not let other tasks run.
                    more = full or self._idle is None or not self.running
                    await (checkpoint() if more else idle.wait())
            except Exception as error:
                log("error", "the cache has stopped; calls now pass through", error=repr(error))
            finally:
                self.stop()
                self._take(batch, inf)
                for message in batch:
                    self._refuse(message)
                self.state.count_hits(self._take_hits())
                self.state.close()
                for reply in self.state.outbox.replies if self.state.outbox else ():
                    reply()
                self._wake()

    def _take(self, batch: deque[m.Message], most: float) -> None:
        try:
            while len(batch) < most:
                batch.append(self._receive.receive_nowait())
        except (anyio.WouldBlock, anyio.EndOfStream):
            pass

    def _handle_all(self, batch: deque[m.Message]) -> None:
        state, now = self.state, self._clock()
        state.lapse(now)
        while batch:
            self._handle(batch[0], now)
            self._outdating.discard(id(batch.popleft()))
        self.open = self.running and not self._outdating
        self._wake()
        if state.outbox and self.post is not None:
            outbox, state.outbox = state.outbox, Outbox()
            self.post(outbox)
        if (self._sweeping or state.has_flushed) and state.sweep(now, SLICE):
            self.send(m.Drain())  # Come back for the next slice, behind whoever else is waiting.
        else:
            self._sweeping = False

    def _handle(self, message: m.Message, now: float) -> None:
        state = self.state
        match message:
            case m.Lookup():
                self.last_lookup = now
                state.lookup(message.ticket, now)
            case m.Store():
                self._incoming -= 1
                self._incoming_bytes -= message.loaded.size
                state.store(message.ticket, message.loaded, message.at)
            case m.Hits():
                self.last_lookup = now
                state.count_hits(message.entries)
            case m.Synced():
                state.synced(message.drops, message.held, message.trusted_until, message.position)
            case m.Fetch():
                state.fetched(message.ticket, message.found, message.elsewhere, now)
            case m.Commit():
                state.commit(message.ticket, message.drop)
            case m.Reject():
                state.reject(message.ticket, message.reason, now, supersedes=message.supersedes)
            case m.Withdraw():
                state.withdraw(message.ticket, now)
            case m.Doubt():
                state.doubt(message.ticket, message.at)
            case m.Fallback():
                state.fallback(message.ticket, now)
            case m.Invalidate():
                count = state.invalidate(message.drop)
                if message.reply:
                    message.reply(count)
            case m.Sweep():
                self._sweeping = True
            case m.Drain() if message.reply and message.deliver and state.outbox is not None:
                state.outbox.replies.append(message.reply)
            case m.Drain() if message.reply:
                message.reply()

    def _refuse(self, message: m.Message) -> None:
        """Without an owner every call passes through, and nobody is left waiting."""
        match message:
            case m.Lookup(ticket) | m.Fallback(ticket):
                ticket.stage, ticket.entry = Stage.CLOSED, None
                if ticket.wake:
                    ticket.wake()
            case m.Invalidate() if message.reply:
                message.reply(0)
            case m.Drain() if message.reply:
                message.reply()

    def _take_hits(self) -> list[Entry]:
        taken = self.hits[:]
        del self.hits[: len(taken)]  # Other threads may have appended since.
        return taken

    def _wake(self) -> None:
        for ticket in self.state.ready:
            if ticket.wake:
                ticket.wake()
        self.state.ready.clear()
