"""The task that talks to the storage, so that the owner never does.

It sends all that has gathered in one exchange, and tells the owner what came back. It keeps:

1. An entry is put only if this worker has heard every invalidation before it, and none touched it.
2. Memory is trusted only for `WINDOW` after an exchange that succeeded was sent. That exchange
   carried every invalidation of this worker's that was still owed.
3. While the storage is down, nobody waits for it.
"""

from collections.abc import Callable
from hashlib import sha256
from math import inf
from os import urandom

import anyio
from anyio.lowlevel import checkpoint

from actorcache.actors import messages as m
from actorcache.actors.owner import Owner
from actorcache.actors.signals import signal_on
from actorcache.clock import Clock
from actorcache.core.drops import EVERYTHING, NOTHING, DropLog
from actorcache.core.entry import Entry
from actorcache.core.outbox import WINDOW, Outbox
from actorcache.core.plan import Fetched, Join, Plan
from actorcache.core.progress import Progress, Stage
from actorcache.log import log
from actorcache.metrics import StorageHealth
from actorcache.rules.rulebook import Rules
from actorcache.storage import formats
from actorcache.storage.backend import (
    DEADLINE,
    JOURNAL,
    Backend,
    Connection,
    Found,
    Get,
    Put,
    Reply,
    Request,
    describe,
)
from actorcache.storage.formats import Event
from actorcache.storage.place import Place

RECONNECT_DEADLINE = 5.0  # Nobody waits for this one.
RETRY = 0.25
POLL = WINDOW / 3
IDLE_AFTER = 60.0  # Without lookups for so long, the next one asks for itself.
LEASE = 3.0
SWEEP = 10.0
QUIET = 60.0  # An outage that follows another this soon gets no warning of its own.
MAX_RECORD = 16 * 2**20
MAX_PUTS = 256  # In one exchange, as are at most about `MAX_RECORD` bytes.
MAX_WAITING_PUTS = 10_000


class StorageActor:
    """It lives on the owner's loop, so it may read the state between the owner's turns."""

    def __init__(
        self, backend: Backend, place: Place, rules: Callable[[], Rules], owner: Owner, clock: Clock
    ) -> None:
        self._backend, self._owner, self._clock = backend, owner, clock
        self._realm = place.realm(rules().config)
        self._partition = place.partition.encode()
        self._current_rules = rules
        self._worker = urandom(8).hex()
        self._generation, self._head = "", 0
        self._journal = DropLog()  # By the storage's own positions, to judge others' leases.
        self._others: frozenset[str] = frozenset()

        self._fetches: list[Progress] = []
        self._parked: list[Progress] = []  # Another worker is running these reads.
        self._puts: list[tuple[Entry, bytes | None]] = []
        self._erased: set[str] = set()
        self._events: list[Event] = []
        self._intents: dict[str, str] = {}  # Of the writes that are running here.
        self._unrecorded: set[str] = set()
        self._withdrawn: set[str] = set()
        self._leases: dict[Progress, str] = {}
        self._released: set[str] = set()
        self._replies: list[m.Reply] = []

        self._down = False
        self._outages, self._round_trip, self._error = 0, 0.0, ""
        self._failed_at = -inf
        self._renew_at = self._sweep_at = 0.0
        self._work = signal_on(self._owner.loop)
        self._scope = anyio.CancelScope()

    @property
    def _rules(self) -> str:
        return formats.rules_digest(self._current_rules())

    @property
    def health(self) -> StorageHealth:
        """Any thread may ask."""
        return StorageHealth(
            up=not self._down,
            outages=self._outages,
            undelivered=len(self._events),
            round_trip=self._round_trip,
            last_error=self._error,
        )

    def accept(self, box: Outbox) -> None:
        """Called by the owner, so it only takes note."""
        for position, drop in box.intents:
            id = f"{self._worker}:{position}"
            self._intents[id] = Event(self._worker, self._rules, drop).write()
            self._unrecorded.add(id)
        for position, call in box.ended:
            if call.plan.drop:
                del self._intents[id := f"{self._worker}:{position}"]
                self._unrecorded.discard(id)
                if len(self._withdrawn) < JOURNAL:  # The rest run out by themselves.
                    self._withdrawn.add(id)
            elif key := self._leases.pop(call, None):
                self._released.add(key)
        self._events += [Event(self._worker, self._rules * write, d) for d, write in box.drops]
        if len(self._events) > JOURNAL:
            self._events = [Event(self._worker, "", EVERYTHING)]
        self._fetches += box.fetches
        self._puts += box.puts[: MAX_WAITING_PUTS - len(self._puts)]
        self._erased.update(self._key(call.plan) for call in box.erased)
        self._replies += box.replies
        if self._down:
            self._let_go()
        elif self._has_work():
            self._work.set()

    async def run(self) -> None:
        with self._scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._pulse)
                while True:
                    await self._connect()

    async def close(self) -> None:
        """Deliver what is left, if that can be done promptly, and end `run`."""
        try:
            with anyio.move_on_after(2 * DEADLINE):
                await self._owner.drained(deliver=True)
                while self._puts and not self._down:
                    await self._owner.drained(deliver=True)
                while self._down and self._events:  # noqa: ASYNC110
                    await anyio.sleep(POLL)
        finally:
            self._scope.cancel()
            self._down = True
            self._let_go()

    async def _pulse(self) -> None:
        while True:
            await anyio.sleep(POLL)
            now = self._clock()
            in_use = now - self._owner.last_lookup < IDLE_AFTER
            if in_use or self._parked or self._leases or now >= self._sweep_at:
                self._fetches += self._parked
                self._parked = []
                self._work.set()

    async def _connect(self) -> None:
        """Serve over one connection until it fails."""
        patience = RECONNECT_DEADLINE if self._down else DEADLINE
        try:
            with anyio.move_on_after(patience) as scope:
                async with self._backend.connect() as connection:
                    while True:
                        await self._exchange(connection)
                        scope.deadline = inf
                        if not self._has_work():
                            self._work = signal_on(self._owner.loop)
                            await self._work.wait()
                        scope.deadline = anyio.current_time() + DEADLINE
        except Exception as error:
            why = describe(error)
        else:
            if anyio.current_time() > scope.deadline + DEADLINE / 2 and not self._down:
                return  # This process was held up, which says nothing of the storage.
            why = f"no answer within {DEADLINE} s"
        if not self._down and self._clock() >= self._failed_at + QUIET:
            event = "the storage can't be used, so calls pass through until it can"
            log("warning", event, storage=self._backend.name, error=why)
        self._outages += not self._down
        self._down, self._failed_at, self._error = True, self._clock(), why
        self._let_go()
        await anyio.sleep(RETRY)

    def _has_work(self) -> bool:
        return bool(
            self._fetches
            or self._puts
            or self._replies
            or self._events
            or self._unrecorded
            or self._withdrawn
            or self._released
            or self._erased
        )

    def _let_go(self) -> None:
        """Invalidations and intents are still owed; all else is given up."""
        for call in (*self._fetches, *self._parked):
            self._owner.send(m.Fetch(call, None))
        for reply in self._replies:
            reply()
        self._fetches, self._parked, self._replies, self._puts = [], [], [], []
        self._erased.clear()

    async def _exchange(self, connection: Connection) -> None:
        state, now = self._owner.state, self._clock()
        position, config = state.position, self._current_rules().config
        # These stay in their lists until they are known to have arrived.
        fetches, events, replies = self._fetches[:], self._events[:], len(self._replies)
        recorded, withdrawn = set(self._unrecorded), set(self._withdrawn)
        erased, released = set(self._erased), set(self._released)
        taken, puts = self._next_puts(now)
        if taken < len(self._puts):
            released = set()  # Or another worker would run a read whose answer is on its way.
        leases = [(key, 0.0) for key in released - set(self._leases.values())]
        if now >= self._renew_at:
            self._renew_at = now + LEASE / 3
            leases += [(key, LEASE) for key in self._leases.values()]
        sweep = self._down or now >= self._sweep_at
        gets = [
            Get(
                self._key(call.plan),
                min(call.plan.terms.ttl, call.manner.max_age),
                LEASE * (call.manner.join is not Join.RUN),
            )
            for call in fetches
        ]
        request = Request(
            self._worker,
            self._generation,
            self._head,
            config.max_bytes,
            [*(Put(key, [], 0, 0, b"") for key in erased), *puts],
            [event.change() for event in events],
            [(id, config.ticket_timeout, self._intents[id]) for id in recorded],
            [*withdrawn],
            leases,
            gets,
            sweep,
        )
        reply = await connection.exchange(self._realm, request)

        if self._scope.cancel_called:
            return await checkpoint()
        self._down, self._round_trip = False, self._clock() - now
        self._sweep_at = now + SWEEP if sweep else self._sweep_at
        if self._events[: len(events)] == events:
            del self._events[: len(events)]
        self._unrecorded -= recorded
        self._withdrawn -= withdrawn
        if reply.accepted:
            del self._puts[:taken]
            self._erased -= erased
            self._released -= released
        synced = self._heard(reply, now, position)
        self._owner.send(synced, outdates=bool(synced.drops))
        del self._fetches[: len(fetches)]
        for call, get, found in zip(fetches, gets, reply.found, strict=True):
            self._fetched(call, get, found, now)
        for _ in range(replies):
            self._replies.pop(0)()
        if synced.drops:
            await self._owner.drained()  # The next puts are judged by the owner's log.

    def _next_puts(self, now: float) -> tuple[int, list[Put]]:
        """How many of the waiting entries are dealt with, and those among them that still hold."""
        puts, taken, size = [], 0, 0
        for entry, coded in self._puts[:MAX_PUTS]:
            taken += 1
            if not self._owner.state.is_current(entry):
                continue
            key = self._key(entry)
            if entry.size > MAX_RECORD or (data := formats.write_record(entry, coded)) is None:
                puts.append(Put(key, [], 0, 0, b""))
                continue
            tags = [
                *map(formats.tag_text, {*entry.tags, entry.call_tag}),
                formats.rules_tag(self._rules),
                formats.NAMES_ITS_TENANT,
            ]
            age = now - entry.born
            puts.append(Put(key, tags, age, entry.end - now, data))
            if (size := size + len(data)) > MAX_RECORD:
                break
        return taken, puts

    def _heard(self, reply: Reply, asked: float, position: int) -> m.Synced:
        drops = []
        if reply.events is None:
            self._journal = DropLog()
            self._journal.record(EVERYTHING, reply.head)
            self._unrecorded |= self._intents.keys() if self._generation else set()
            drops = [EVERYTHING]
        for head, text in enumerate(reply.events or (), self._head + 1):
            event = formats.read_event(text)
            self._journal.record(drop := event.under(self._rules), head)
            if event.worker != self._worker:
                drops.append(drop)
        self._generation, self._head = reply.generation, reply.head

        others, held = {}, None
        for id, over, text in reply.intents:
            if not id.startswith(self._worker):
                others[id] = text
                if over:  # Its worker died in the middle, so anyone ends it.
                    self._events.append(formats.read_event(text)._replace(worker=""))
                    self._withdrawn.add(id)
            elif id not in self._intents:  # A request that we had given up on arrived late.
                self._withdrawn.add(id)
        if others.keys() != self._others:
            self._others, held = frozenset(others), NOTHING
            for text in others.values():
                held |= formats.read_event(text).under(self._rules)
        return m.Synced(drops, held, asked + WINDOW, position)

    def _fetched(self, call: Progress, get: Get, found: Found, asked: float) -> None:
        record = formats.read_record(found.data) if found.data else None
        if call.stage is not Stage.FETCHING:
            self._released.add(get.key)
            return
        if found.leased_at is None:
            if get.lease and (found.data is None or found.age >= get.fresh):
                self._leases[call] = get.key
        elif not self._journal.touched(call.plan.all_tags, found.leased_at):
            if call.manner.join is Join.WAIT:
                self._parked.append(call)
            else:
                self._owner.send(m.Fetch(call, None, elsewhere=True))
            return
        fetched, born = None, asked - found.age
        if record is not None and (value := record.value_for(call.plan.coder)) is not None:
            fetched = Fetched(value, record.others, born, record.ttl, record.cost)
        self._owner.send(m.Fetch(call, fetched))

    def _key(self, read: Plan | Entry) -> str:
        partition = b"" if read.terms.portable else self._partition
        return sha256(partition + read.terms.rule + read.key).hexdigest()[:48]
