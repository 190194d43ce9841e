"""Entries by the time at which they end."""

from heapq import heappop, heappush

from actorcache.core.entry import Entry

SLOTS_PER_SECOND = 4


class Timers:
    """The entries of each quarter second, so that adding and removing cost O(1)."""

    def __init__(self) -> None:
        self._slots: dict[float, dict[Entry, None]] = {}  # At these sizes, half a set's memory.
        self._order: list[float] = []  # A heap of slots; it may name ones that were emptied.

    def add(self, entry: Entry) -> None:
        slot = _slot(entry.end)
        if (entries := self._slots.get(slot)) is None:
            if len(self._order) > 2 * len(self._slots) + 64:
                self._order = sorted(self._slots)
            entries = self._slots[slot] = {}
            heappush(self._order, slot)
        entries[entry] = None

    def discard(self, entry: Entry) -> None:
        slot = _slot(entry.end)
        if (entries := self._slots.get(slot)) is not None:
            entries.pop(entry, None)
            if not entries:
                del self._slots[slot]

    def pop_ended(self, now: float) -> Entry | None:
        """Take out an entry of a slot that is wholly past."""
        while self._order and self._order[0] < _slot(now):
            if entries := self._slots.get(self._order[0]):
                return entries.popitem()[0]
            self._slots.pop(heappop(self._order), None)
        return None


def _slot(time: float) -> float:
    return time // (1 / SLOTS_PER_SECOND)
