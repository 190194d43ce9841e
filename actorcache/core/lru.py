"""Evict the entry that was used least recently."""

from collections import OrderedDict

from actorcache.core.entry import Entry


class Lru:
    """Keeps the index itself in order of use, so it costs no memory of its own."""

    def __init__(self, index: OrderedDict[bytes, Entry]) -> None:
        self._index = index
        self.touch = index.move_to_end

    def add(self, entry: Entry) -> None:
        """The index has put it last."""

    def remove(self, entry: Entry) -> None:
        """The index has let it go."""

    def victim(self) -> Entry:
        return next(iter(self._index.values()))
