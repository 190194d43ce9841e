"""Evict the entry that is least likely to save time.

A new entry waits in a window that is kept in order of use. To stay after that, it must be worth
more than the lowest entry on the ladder, which holds the rest. An entry's worth is its standing
(its uses, each fading with time) times its weight (its cost, over its size if bytes are short).
A miss that a little more room would have saved moves the border in favour of that side.

Standing, weight and worth are logarithms to base 2. Rather than fade old uses, each new use counts
for more, so entries keep their order while nothing touches them.
"""

from collections import OrderedDict
from collections.abc import Mapping
from math import floor, log2

from msgspec import Struct

from actorcache.core.entry import Entry
from actorcache.core.history import History
from actorcache.core.ladder import Ladder

_HALF_LIFE = 16  # Of a use: this many uses for each entry held.
_RUNGS = 4  # For each doubling of worth.
_DOUBT = 0.5  # The part of its latest use that does not count for a candidate.
_MARGIN = 0.1  # "A little more room", as a share of the entries.
_STEP = 1.0  # Entries by which one miss moves the border.
_NOISE = 1.0  # Weights within a factor of 2 of the usual one count as equal.
_FREE = 0.001  # Seconds under which costs count as equal.
_START = 0.1
_EDGE = 0.0


class _Record(Struct, gc=False):
    standing: float
    weight: float
    rank: int | None = None  # None in the window.
    mark: int = 0  # Once evicted: its place among those to leave the window (+) or the ladder (-).


class Adaptive:
    def __init__(self, index: Mapping[bytes, Entry], max_entries: int, max_bytes: int) -> None:
        self._index = index
        self._max_entries, self._max_bytes = max_entries, max_bytes
        self._records: dict[bytes, _Record] = {}
        self._window: OrderedDict[bytes, _Record] = OrderedDict()
        self._ladder = Ladder()
        self._history = History()
        self._share = _START  # Of the entries, for the window.
        self._now = 0.0  # In half-lives.
        self._left_window = self._left_ladder = 0
        self._bytes = 0
        self._added = 0
        self._usual_cost = self._usual_size = 0.0

    def add(self, entry: Entry) -> None:
        key, window = entry.key, self._window
        count = len(self._records) + 1
        self._bytes += entry.size
        self._now += 1 / (_HALF_LIFE * count)
        record = self._records[key] = window[key] = _Record(self._now, self._weigh(entry, count))
        self._history.fit(count)
        if (past := self._history.get(key)) is not None:
            standing, mark = past
            record.standing = self._used(standing)
            self._move_border(mark, record.weight, count)
        for _ in range(2):  # One more than came in, so that the window can shrink.
            if len(window) <= max(1.0, self._share * count):
                break
            self._promote(*next(iter(window.items())))

    def touch(self, entry: Entry) -> None:
        key = entry.key
        record = self._records[key]
        self._now += 1 / (_HALF_LIFE * len(self._records))
        record.standing = self._used(record.standing)
        if record.rank is None:
            self._window.move_to_end(key)
        elif (rank := floor((record.standing + record.weight) * _RUNGS)) != record.rank:
            self._ladder.remove(key, record.rank)
            self._ladder.add(key, rank)
            record.rank = rank

    def remove(self, entry: Entry) -> None:
        key = entry.key
        record = self._records.pop(key)
        self._bytes -= entry.size
        if record.rank is None:
            del self._window[key]
        else:
            self._ladder.remove(key, record.rank)
        self._history.put(key, record.standing, record.mark)

    def victim(self) -> Entry:
        """The entry to remove next. The caller must remove it."""
        window, lowest = self._window, self._ladder.lowest()
        if lowest is None or len(window) + 1 > max(1.0, self._share * len(self._records)):
            key, candidate = next(iter(window.items()))
            if lowest is None or not self._beats(candidate, self._records[lowest]):
                self._left_window += 1
                candidate.mark = self._left_window
                return self._index[key]
            self._promote(key, candidate)
        self._left_ladder += 1
        self._records[lowest].mark = -self._left_ladder
        return self._index[lowest]

    def _used(self, standing: float) -> float:
        return self._now + log2(1 + 2 ** (standing - self._now))

    def _beats(self, candidate: _Record, holder: _Record) -> bool:
        uses = 2 ** (candidate.standing - self._now)
        uses = max(uses - _DOUBT, uses / 16)
        return (
            self._now + log2(uses or 1e-300) + candidate.weight
            > holder.standing + holder.weight + _EDGE
        )

    def _promote(self, key: bytes, record: _Record) -> None:
        del self._window[key]
        self._left_window += 1
        record.rank = floor((record.standing + record.weight) * _RUNGS)
        self._ladder.add(key, record.rank)

    def _move_border(self, mark: int, weight: float, count: int) -> None:
        since = self._left_window - mark if mark > 0 else self._left_ladder + mark
        if mark and since <= _MARGIN * count:
            step = _STEP * 2 ** min(weight, 3.0) / count
            self._share = min(1.0, max(0.0, self._share + (step if mark > 0 else -step)))

    def _weigh(self, entry: Entry, count: int) -> float:
        cost, size = log2(max(entry.cost, _FREE)), log2(entry.size or 1)
        self._added += 1
        pace = 1 / min(self._added, 16 * count)
        self._usual_cost += (cost - self._usual_cost) * pace
        self._usual_size += (size - self._usual_size) * pace
        weight = cost - self._usual_cost
        if self._bytes * self._max_entries > count * self._max_bytes:
            weight -= size - self._usual_size
        return weight - max(-_NOISE, min(_NOISE, weight))
