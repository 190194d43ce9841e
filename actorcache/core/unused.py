"""The prefetched entries that no call has used yet. Each prefetch ends as used or as wasted."""

from actorcache.core.counters import Counters
from actorcache.core.entry import Entry
from actorcache.core.plan import Tally

MEMORY = 400  # A tally is halved at so many reads, so that a good past does not last for ever.


class Unused(dict[Entry, Tally]):
    def make(self, tally: Tally, counters: Counters) -> None:
        counters.prefetches += 1
        tally.made += 1
        if tally.made >= MEMORY:
            tally.made, tally.used = tally.made // 2, tally.used // 2

    def use(self, entry: Entry, seconds_saved: float) -> None:
        if (tally := self.pop(entry, None)) is not None:
            tally.used += 1
            entry.counters.prefetch_hits += 1
            entry.counters.prefetch_seconds_saved += seconds_saved

    def waste(self, entry: Entry) -> None:
        if self.pop(entry, None) is not None:
            entry.counters.prefetches_wasted += 1
