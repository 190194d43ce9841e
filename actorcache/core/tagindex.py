"""Entries by tag."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from actorcache.core.drops import Drop, Tag
from actorcache.core.entry import Entry


class TagIndex:
    def __init__(self) -> None:
        # Most tags have one entry, and a set would cost each of them 216 bytes.
        self._entries: dict[Tag, Entry | set[Entry]] = {}
        self._tools: set[Tag] = set()

    def add(self, entry: Entry) -> None:
        index = self._entries
        for tag in (*entry.tags, entry.call_tag):
            held = index.setdefault(tag, entry)
            if isinstance(held, set):
                held.add(entry)
            elif held is not entry:
                index[tag] = {held, entry}
            elif type(tag) is str and tag.startswith("tool:"):
                self._tools.add(tag)

    def remove(self, entry: Entry) -> None:
        index = self._entries
        for tag in (*entry.tags, entry.call_tag):
            held = index.get(tag)
            if isinstance(held, set):
                held.discard(entry)
            if held is entry or (isinstance(held, set) and not held):
                del index[tag]
                self._tools.discard(tag)

    def find(self, drop: Drop) -> set[Entry]:
        tools = [t for glob in drop.globs for t in self._tools if fnmatchcase(str(t), glob)]
        filters = [self._carrying(tag) for tag in drop.within]
        found: set[Entry] = set()
        for tag in (*drop.tags, *tools):
            smallest, *others = sorted([self._carrying(tag), *filters], key=len)
            for other in others:
                smallest = [entry for entry in smallest if entry in other]
            found.update(smallest)
        return found

    def _carrying(self, tag: Tag) -> Collection[Entry]:
        held = self._entries.get(tag, ())
        return (held,) if isinstance(held, Entry) else held
