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
6. With a storage, a miss asks it first, and all that others must know goes in the `outbox`. Memory
   is used only while it is trusted to have heard of their writes.

A ticket that has its answer is put in `ready`, for the owner to wake its caller.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable
from math import inf

from msgspec.structs import replace

from actorcache.core.counters import ToolCounters
from actorcache.core.drops import NOTHING, Drop, DropLog, Holds
from actorcache.core.entries import Entries
from actorcache.core.entry import Entry, shared_cost, shared_size
from actorcache.core.outbox import WINDOW, Outbox
from actorcache.core.ticket import Fetched, Join, Loaded, Stage, Ticket


class State:
    def __init__(
        self,
        max_entries: int,
        max_bytes: int,
        ticket_timeout: float,
        shared: bool = False,
        eviction: str = "lru",
    ) -> None:
        self.entries = Entries(eviction, max_entries, max_bytes)
        self._eviction = eviction
        self.holds = Holds()
        self.counters = ToolCounters()
        self.ready: list[Ticket] = []
        self.outbox = Outbox() if shared else None
        self.trusted_until = -inf if shared else inf
        self._elsewhere = NOTHING  # What other workers' writes hold.
        self._fetched_at = 0  # The position at which the storage's last answers were current.
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._timeout = ticket_timeout
        self.position = 0
        self._log = DropLog()
        self._doubts = Holds()
        self._open: OrderedDict[Ticket, None] = OrderedDict()  # In order of deadline.
        self._flights: dict[bytes, Ticket] = {}
        self._refreshes: dict[bytes, Ticket] = {}
        self._flushed: deque[Entries] = deque()
        self._emptied: list[object] = []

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
        elif ticket.refresh or not (self._serve(ticket, now) or self._join(ticket, now)):
            self._flights[ticket.key] = self._leader(ticket, now)
            if self.outbox is None or ticket.refresh or ticket.advertised:
                self._miss(ticket, now)
            else:
                self._start(ticket, now, Stage.FETCHING)
                self.outbox.fetches.append(ticket)

    def fallback(self, ticket: Ticket, now: float) -> None:
        """Answer a read that failed from its entry, where `stale_if_error` allows that."""
        entry = self._servable(ticket.key, now)
        if entry is not None and now < entry.deadline + entry.terms.stale_if_error:
            entry.counters.stale_hits += now >= entry.deadline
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
        if entry is None or now >= self.trusted_until:
            return None
        if now >= entry.end:
            self._remove(entry)
            entry.counters.expirations += 1
            return None
        return None if self.holds.count and self.holds.covers(entry.tags) else entry

    def _usable(self, key: bytes, now: float) -> Entry | None:
        entry = self._servable(key, now)
        if entry is None or now >= entry.deadline + entry.terms.stale_while_revalidate:
            return None
        return entry

    def _serve(self, ticket: Ticket, now: float) -> bool:
        if (entry := self._usable(ticket.key, now)) is None:
            return False
        self.count_hits((entry,))
        ticket.entry, ticket.stage = entry, Stage.CLOSED
        stale = now >= entry.deadline
        entry.counters.stale_hits += stale
        if (stale or ticket.verify) and self._refreshes.setdefault(ticket.key, ticket) is ticket:
            ticket.checked = None if stale else entry
            self._start(ticket, now)
        self.ready.append(ticket)
        return True

    def _join(self, ticket: Ticket, now: float) -> bool:
        leader = self._flights.get(ticket.key)
        if (
            leader is None
            or ticket.join is Join.RUN
            or leader in ticket.parents
            or self._outdated(leader, now)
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

    def _leader(self, ticket: Ticket, now: float) -> Ticket:
        """The read that later ones should join, now that this one is about to run."""
        leader = self._flights.get(ticket.key)
        return ticket if leader is None or ticket.refresh or self._outdated(leader, now) else leader

    def _outdated(self, read: Ticket, now: float) -> bool:
        if now >= self.trusted_until and now >= read.started + WINDOW:
            return True
        return self._log.touched(read.all_tags, read.began)

    def _miss(self, ticket: Ticket, now: float) -> None:
        if not ticket.advertised:
            self.counters[ticket.tool].misses += 1
        ticket.waiters = None
        self._start(ticket, now)
        self.ready.append(ticket)

    def _start(self, ticket: Ticket, now: float, stage: Stage = Stage.OPEN) -> None:
        self.position += 1
        ticket.began, ticket.started = self.position, now
        ticket.stage, ticket.deadline = stage, now + self._timeout
        self._open[ticket] = None
        if ticket.drop and self.outbox is not None:
            self.outbox.intents.append((ticket.began, ticket.drop))

    # The storage

    def synced(self, drops: Iterable[Drop], held: Drop | None, until: float, position: int) -> None:
        """Other workers have invalidated `drops`, and their running writes now hold `held`.

        The storage had this worker's own invalidations up to `position`.
        """
        up_to_date = self._log.latest <= position
        if held:
            self.holds.add(held)
        for drop in drops:
            self._drop(drop)
        if held is not None:
            if self._elsewhere:
                self.holds.remove(self._elsewhere)
            self._elsewhere = held
        self.trusted_until = until
        self._fetched_at = self.position if up_to_date else position

    def fetched(self, ticket: Ticket, found: Fetched | None, elsewhere: bool, now: float) -> None:
        """The storage has this answer, or none. The read may be running `elsewhere`."""
        if ticket.stage is not Stage.FETCHING:
            return
        entry = None if found is None else self._adopt(ticket, found, now)
        if entry is not None and now < entry.deadline:
            self.count_hits((entry,))
            self._share(entry, self._end(ticket, Stage.CLOSED))
            ticket.entry = entry
            self.ready.append(ticket)
        elif elsewhere or self._usable(ticket.key, now) is not None:
            waiters = self._end(ticket, Stage.NEW)
            if not self._serve(ticket, now):
                self.ready.append(ticket)
            self._hand_over(waiters, now)
        else:
            # The tool has not begun, so the flight begins anew: with the same waiters and lease.
            waiting = ticket.waiters
            del self._open[ticket]
            self._miss(ticket, now)
            ticket.waiters = waiting

    def _adopt(self, ticket: Ticket, found: Fetched, now: float) -> Entry | None:
        terms = (
            ticket.terms if found.ttl >= ticket.terms.ttl else replace(ticket.terms, ttl=found.ttl)
        )
        value, counters = found.value, self.counters[ticket.tool]
        entry = Entry(
            ticket.key,
            value.data,
            value.thaw,
            shared_size(value.size + len(ticket.key)),
            ticket.tags if ticket.tags == found.tags else found.tags,
            ticket.call,
            terms,
            found.born + terms.ttl,
            found.cost,
            self._fetched_at,
            counters,
        )
        if now >= entry.end or (self.holds.count and self.holds.covers(entry.tags)):
            return None
        self._admit(entry)
        return entry

    def is_current(self, entry: Entry) -> bool:
        log = self._log
        return log.latest <= entry.began or not log.touched((*entry.tags, entry.call), entry.began)

    # Settling a read

    def store(self, ticket: Ticket, loaded: Loaded, now: float) -> None:
        if ticket.stage is Stage.CLOSED:
            return
        value, counters = loaded.value, self.counters[ticket.tool]
        entry = Entry(
            loaded.key,
            value.data,
            value.thaw,
            shared_size(loaded.size),
            loaded.tags,
            ticket.call,
            loaded.terms,
            # A late result may have been loaded long ago.
            min(now, ticket.deadline) + loaded.terms.ttl,
            shared_cost(now - ticket.started),
            ticket.began,
            counters,
        )
        if ticket.advertised:
            counters.misses += 1
        # A difference that a write explains says nothing of how stale the tool's answers get.
        if ticket.checked and self.is_current(entry) and not self.holds.covers(entry.tags):
            counters.verified += 1
            counters.mismatches += loaded.differs
        if reason := self._admit(entry):
            counters.not_stored[reason] += 1
        else:
            counters.stores += 1
            ticket.stored = True
            if self.outbox is not None and entry.terms.rule:
                self.outbox.puts.append(entry)
        if reason == "too large":
            self._erase(ticket)
        self._share(entry, self._end(ticket, Stage.CLOSED))

    def _share(self, entry: Entry, waiters: Iterable[Ticket]) -> None:
        # Each waiter joined before any write that outdates this result had ended.
        for waiter in waiters:
            entry.counters.joined += 1
            entry.counters.seconds_saved += entry.cost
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
        if supersedes and self._supersede(ticket.key, ticket.began):
            self._erase(ticket)
        for waiter in self._end(ticket, Stage.CLOSED):
            self._miss(waiter, now)

    def withdraw(self, ticket: Ticket, now: float) -> None:
        """Take back a read that was cancelled, or any call that never ran."""
        if ticket.stage is Stage.WAITING and ticket.waiters is not None:
            del ticket.waiters[ticket]
            ticket.stage = Stage.CLOSED
            return
        self._hand_over(self._end(ticket, Stage.CLOSED), now)

    def _hand_over(self, waiters: "OrderedDict[Ticket, None]", now: float) -> None:
        while waiters:
            heir, _ = waiters.popitem(last=False)
            heir.stage, heir.waiters = Stage.NEW, None
            self.lookup(heir, now)
            if self._flights.get(heir.key) is heir:
                heir.waiters = waiters
                break

    def _erase(self, ticket: Ticket) -> None:
        if self.outbox is not None and not ticket.advertised:
            self.outbox.erased.append(ticket)

    def has_room(self, count: int, size: int) -> bool:
        return (
            len(self.entries.index) + count <= self._max_entries
            and self.entries.bytes + size <= self._max_bytes
        )

    def _admit(self, entry: Entry) -> str:
        """Keep an entry, or say why not."""
        if not self.is_current(entry):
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
            self.invalidate(drop, by_write=True)
            self._end(ticket, Stage.CLOSED)

    def doubt(self, ticket: Ticket, now: float) -> None:
        """A write's caller has stopped waiting for it, and it may yet land."""
        if ticket.stage in (Stage.OPEN, Stage.LAPSED):
            self.holds.add(ticket.drop)
            self._doubts.add(ticket.drop)
            self.invalidate(ticket.drop, by_write=True)
            self._end(ticket, Stage.CLOSED)
            self._start(ticket, now, Stage.DOUBTED)

    def invalidate(self, drop: Drop, *, by_write: bool = False) -> int:
        """Returns how many entries went."""
        if not drop:
            return 0
        if self.outbox is not None:
            self.outbox.drops.append((drop, by_write))
        return self._drop(drop)

    def _drop(self, drop: Drop) -> int:
        self.position += 1
        self._log.record(drop, self.position)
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
            self.entries = Entries(self._eviction, self._max_entries, self._max_bytes)
            for counters in self.counters.values():
                counters.invalidations += counters.entries
                counters.entries = counters.bytes = 0
        return count

    # Time

    def lapse(self, now: float) -> None:
        """End the tickets that are past their deadline."""
        while self._open and (ticket := next(iter(self._open))).deadline <= now:
            self.invalidate(ticket.drop, by_write=True)
            unanswered = [ticket] if ticket.stage is Stage.FETCHING else []
            for waiter in (*unanswered, *self._end(ticket, Stage.LAPSED)):
                self._miss(waiter, now)

    def sweep(self, now: float, budget: int) -> bool:
        """Free at most `budget` flushed or ended entries. Returns whether more may be left."""
        if self._emptied:  # Giving back a table that held a million entries is a slice's work.
            self._emptied.pop()
            return True
        for _ in range(budget):
            if self._flushed:
                flushed = self._flushed[0]
                flushed.remove(next(iter(flushed.index.values())))
                if not flushed.index:
                    self._emptied += vars(self._flushed.popleft()).values()
                    return True
            elif (entry := self.entries.timers.pop_ended(now)) is not None:
                self._remove(entry)
                entry.counters.expirations += 1
            else:
                return False
        return True

    @property
    def has_flushed(self) -> bool:
        return bool(self._flushed or self._emptied)

    def close(self) -> None:
        """Let every waiter run its tool."""
        for ticket in tuple(self._open):
            unanswered = [ticket] if ticket.stage is Stage.FETCHING else []
            for waiter in (*unanswered, *self._end(ticket, Stage.CLOSED)):
                waiter.stage = Stage.CLOSED
                self.ready.append(waiter)

    def _end(self, ticket: Ticket, stage: Stage) -> "OrderedDict[Ticket, None]":
        """Release all that a ticket holds, and return those who waited for it."""
        waiters = None
        if ticket in self._open:
            del self._open[ticket]
            if self.outbox is not None:
                self.outbox.ended.append((ticket.began, ticket))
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
