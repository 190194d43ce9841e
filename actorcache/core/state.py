"""Every change of the cache's state is in this module. It keeps these rules:

1. An entry is served only before its deadline, or within a stale window of its terms, and
   never while a write that may change it has not ended.
2. A read is stored, or joined, only if nothing has invalidated its tags since it began.
   Invalidations and the starts of reads are ordered by one counter, the position.
3. A write holds the most that it can change from its lookup, and drops what it did change when
   it is settled. If its outcome is unknown it drops the most, at once and again at its
   deadline, and in between nothing that it covers is stored.
4. Each open ticket has a deadline, so nothing waits or is held for ever.
5. Each lookup that is answered counts once: as a hit, a miss, a join or a bypass.

A ticket that has its answer is put in `ready`, for the owner to wake its caller.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable

from actorcache.core.counters import ToolCounters
from actorcache.core.drops import Drop, DropLog, Holds
from actorcache.core.entries import Entries
from actorcache.core.entry import Entry
from actorcache.core.ticket import Join, Loaded, Stage, Ticket


class State:
    def __init__(self, max_entries: int, max_bytes: int, ticket_timeout: float) -> None:
        self.entries = Entries()
        self.holds = Holds()
        self.counters = ToolCounters()
        self.ready: list[Ticket] = []
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._timeout = ticket_timeout
        self._position = 0
        self._log = DropLog()
        self._doubts = Holds()
        self._open: OrderedDict[Ticket, None] = OrderedDict()  # In order of deadline.
        self._flights: dict[bytes, Ticket] = {}
        self._refreshes: dict[bytes, Ticket] = {}
        self._flushed: deque[Entries] = deque()

    # Lookups

    def count_hits(self, hits: Iterable[Entry]) -> None:
        current, touch = self.entries.index.get, self.entries.policy.touch
        for entry in hits:
            counters = entry.counters
            counters.hits += 1
            counters.seconds_saved += entry.cost
            if current(entry.key) is entry:
                touch(entry)

    def lookup(self, ticket: Ticket, now: float) -> None:
        if ticket.bypass:
            self._bypass(ticket, now)
        elif ticket.refresh or not (self._serve(ticket, now) or self._join(ticket)):
            self._flights[ticket.key] = self._leader(ticket)
            self._miss(ticket, now)

    def fallback(self, ticket: Ticket, now: float) -> None:
        """Answer a read that failed from its entry, where `stale_if_error` allows that."""
        entry = self._servable(ticket.key, now)
        if entry is not None and now < entry.deadline + entry.terms.stale_if_error:
            entry.counters.stale_hits += 1
            ticket.entry = entry
        else:
            ticket.entry = None
        self.ready.append(ticket)

    def _bypass(self, ticket: Ticket, now: float) -> None:
        self.counters[ticket.tool].bypass_reasons[ticket.bypass] += 1
        if ticket.drop:
            self.holds.add(ticket.drop)
            self._start(ticket, now)
        else:
            ticket.stage = Stage.CLOSED
        self.ready.append(ticket)

    def _servable(self, key: bytes, now: float) -> Entry | None:
        entry = self.entries.index.get(key)
        if entry is None:
            return None
        if now >= entry.end:
            self._remove(entry)
            entry.counters.expirations += 1
            return None
        return None if self.holds.count and self.holds.covers(entry.tags) else entry

    def _serve(self, ticket: Ticket, now: float) -> bool:
        entry = self._servable(ticket.key, now)
        if entry is None or now >= entry.deadline + entry.terms.stale_while_revalidate:
            return False
        self.count_hits((entry,))
        ticket.entry, ticket.stage = entry, Stage.CLOSED
        if now >= entry.deadline:
            entry.counters.stale_hits += 1
            if self._refreshes.setdefault(ticket.key, ticket) is ticket:
                self._start(ticket, now)
        self.ready.append(ticket)
        return True

    def _join(self, ticket: Ticket) -> bool:
        leader = self._flights.get(ticket.key)
        if (
            leader is None
            or ticket.join is Join.RUN
            or leader in ticket.parents
            or self._outdated(leader)
        ):
            return False
        if ticket.join is Join.REPORT:
            self.ready.append(ticket)
            return True
        if leader.waiters is None:
            leader.waiters = OrderedDict()
        leader.waiters[ticket] = None
        ticket.waiters, ticket.stage = leader.waiters, Stage.WAITING
        return True

    def _leader(self, ticket: Ticket) -> Ticket:
        """The read that later ones should join, now that this one is about to run."""
        leader = self._flights.get(ticket.key)
        return ticket if leader is None or ticket.refresh or self._outdated(leader) else leader

    def _outdated(self, read: Ticket) -> bool:
        if read.late_tags:  # Its tags are not known yet, so any invalidation may concern it.
            return self._log.latest > read.began
        return self._log.touched(read.tags, read.began)

    def _miss(self, ticket: Ticket, now: float) -> None:
        if not ticket.advertised:
            self.counters[ticket.tool].misses += 1
        ticket.waiters = None
        self._start(ticket, now)
        self.ready.append(ticket)

    def _start(self, ticket: Ticket, now: float) -> None:
        self._position += 1
        ticket.began, ticket.started = self._position, now
        ticket.stage, ticket.deadline = Stage.OPEN, now + self._timeout
        self._open[ticket] = None

    # Settling a read

    def store(self, ticket: Ticket, loaded: Loaded, now: float) -> None:
        if ticket.stage is Stage.CLOSED:
            return
        value, counters = loaded.value, self.counters[ticket.tool]
        entry = Entry(
            loaded.key,
            value.data,
            value.thaw,
            loaded.size,
            loaded.tags,
            loaded.terms,
            # A late result may have been loaded long ago.
            min(now, ticket.deadline) + loaded.terms.ttl,
            now - ticket.started,
            ticket.began,
            counters,
        )
        if ticket.advertised:
            counters.misses += 1
        if reason := self._admit(entry):
            counters.not_stored[reason] += 1
        else:
            counters.stores += 1
            ticket.stored = True
        # Each waiter joined before any write that outdates this result had ended.
        for waiter in self._end(ticket, Stage.CLOSED):
            counters.joined += 1
            counters.seconds_saved += entry.cost
            waiter.entry, waiter.stage = entry, Stage.CLOSED
            self.ready.append(waiter)

    def reject(self, ticket: Ticket, reason: str, now: float, *, supersedes: bool = False) -> None:
        """Settle a read whose result is neither kept nor shared: each waiter runs the tool.

        A good result that could not be kept still `supersedes` the entry that is older.
        """
        if ticket.stage is Stage.CLOSED:
            return
        if not ticket.advertised:
            self.counters[ticket.tool].not_stored[reason] += 1
        if supersedes:
            self._supersede(ticket.key, ticket.began)
        for waiter in self._end(ticket, Stage.CLOSED):
            self._miss(waiter, now)

    def withdraw(self, ticket: Ticket, now: float) -> None:
        """Take back a read that was cancelled, or any call that never ran."""
        if ticket.stage is Stage.WAITING and ticket.waiters is not None:
            del ticket.waiters[ticket]
            ticket.stage = Stage.CLOSED
            return
        waiters = self._end(ticket, Stage.CLOSED)
        while waiters:
            heir, _ = waiters.popitem(last=False)
            heir.stage, heir.waiters = Stage.NEW, None
            self.lookup(heir, now)
            if self._flights.get(heir.key) is heir:
                heir.waiters = waiters
                break

    def has_room(self, count: int, size: int) -> bool:
        return (
            len(self.entries.index) + count <= self._max_entries
            and self.entries.bytes + size <= self._max_bytes
        )

    def _admit(self, entry: Entry) -> str:
        """Keep an entry, or say why not."""
        if self._log.touched(entry.tags, entry.began):
            return "overlapped a write"
        if self._doubts.count and self._doubts.covers(entry.tags):
            return "a write is in doubt"
        if not self._supersede(entry.key, entry.began):
            return "a newer answer is stored"
        if entry.size > self._max_bytes or not self._max_entries:
            return "too large"
        entries = self.entries
        while not self.has_room(1, entry.size):
            victim = entries.policy.victim()
            self._remove(victim)
            victim.counters.evictions += 1
        entries.add(entry)
        entry.counters.entries += 1
        entry.counters.bytes += entry.size
        return ""

    def _supersede(self, key: bytes, began: int) -> bool:
        """Remove a key's entry, unless it comes from a read that began later."""
        if (old := self.entries.index.get(key)) is not None:
            if old.began > began:
                return False
            self._remove(old)
        return True

    # Settling a write

    def commit(self, ticket: Ticket, drop: Drop) -> None:
        """A write has ended, having changed at most `drop`."""
        if ticket.stage is not Stage.CLOSED:
            self.invalidate(drop)
            self._end(ticket, Stage.CLOSED)

    def doubt(self, ticket: Ticket, now: float) -> None:
        """A write's caller has stopped waiting for it, and it may yet land."""
        if ticket.stage in (Stage.OPEN, Stage.LAPSED):
            self.holds.add(ticket.drop)
            self._doubts.add(ticket.drop)
            self.invalidate(ticket.drop)
            self._end(ticket, Stage.CLOSED)
            self._start(ticket, now)
            ticket.stage = Stage.DOUBTED

    def invalidate(self, drop: Drop) -> int:
        """Returns how many entries went."""
        if not drop:
            return 0
        self._position += 1
        self._log.record(drop, self._position)
        if drop.is_flush:
            return self._flush()
        found = self.entries.tags.find(drop)
        for entry in found:
            self._remove(entry)
            entry.counters.invalidations += 1
        return len(found)

    def _flush(self) -> int:
        if count := len(self.entries.index):
            self._flushed.append(self.entries)
            self.entries = Entries()
            for counters in self.counters.values():
                counters.invalidations += counters.entries
                counters.entries = counters.bytes = 0
        return count

    # Time

    def lapse(self, now: float) -> None:
        """End the tickets that are past their deadline."""
        while self._open and (ticket := next(iter(self._open))).deadline <= now:
            self.invalidate(ticket.drop)
            for waiter in self._end(ticket, Stage.LAPSED):
                self._miss(waiter, now)

    def sweep(self, now: float, budget: int) -> bool:
        """Free at most `budget` flushed or ended entries. Returns whether more may be left."""
        for _ in range(budget):
            if self._flushed:
                flushed = self._flushed[0]
                flushed.remove(next(iter(flushed.index.values())))
                if not flushed.index:
                    self._flushed.popleft()
            elif (entry := self.entries.timers.pop_ended(now)) is not None:
                self._remove(entry)
                entry.counters.expirations += 1
            else:
                return False
        return True

    @property
    def has_flushed(self) -> bool:
        return bool(self._flushed)

    def close(self) -> None:
        """Let every waiter run its tool."""
        for ticket in tuple(self._open):
            for waiter in self._end(ticket, Stage.CLOSED):
                waiter.stage = Stage.CLOSED
                self.ready.append(waiter)

    def _end(self, ticket: Ticket, stage: Stage) -> "OrderedDict[Ticket, None]":
        """Release all that a ticket holds, and return those who waited for it."""
        waiters = None
        if ticket.stage is Stage.OPEN or ticket.stage is Stage.DOUBTED:
            del self._open[ticket]
            if ticket.drop:
                self.holds.remove(ticket.drop)
                if ticket.stage is Stage.DOUBTED:
                    self._doubts.remove(ticket.drop)
            elif self._flights.get(ticket.key) is ticket:
                del self._flights[ticket.key]
            elif self._refreshes.get(ticket.key) is ticket:
                del self._refreshes[ticket.key]
            waiters, ticket.waiters = ticket.waiters, None
        ticket.stage = stage
        return waiters or _NOBODY

    def _remove(self, entry: Entry) -> None:
        self.entries.remove(entry)
        entry.counters.entries -= 1
        entry.counters.bytes -= entry.size


_NOBODY: OrderedDict[Ticket, None] = OrderedDict()
