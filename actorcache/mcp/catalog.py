"""What a server has said of its tools."""

import json
from collections.abc import Iterable
from hashlib import sha256
from typing import Any, NamedTuple

MAX_TOOLS = 10_000


class Definition(NamedTuple):
    read_only: bool | None
    digest: bytes
    has_headers: bool = False  # Over HTTP, some of its arguments must be headers too.


class Catalog:
    """Each method returns the names of the tools whose stored answers no longer hold."""

    def __init__(self) -> None:
        self.current: dict[str, Definition] = {}
        self.generation = 0
        self.unconfirmed: dict[str, Definition] = {}  # Listed before the last announced change.
        self.unseen: set[str] = set()  # Cached without a definition to compare a later one with.

    def learn(self, tools: Iterable[Any]) -> list[str]:
        changed = []
        for tool in tools:
            if not isinstance(tool, dict) or not isinstance(name := tool.get("name"), str):
                continue
            annotations = tool.get("annotations")
            hint = annotations.get("readOnlyHint") if isinstance(annotations, dict) else None
            new = Definition(
                hint if isinstance(hint, bool) else None,
                sha256(text := json.dumps(tool, sort_keys=True).encode()).digest(),
                b'"x-mcp-header"' in text,
            )
            old = self.unconfirmed.pop(name, None) or self.current.get(name)
            if old is not None and old != new:
                changed.append(name)
            if old is not None or len(self.current) < MAX_TOOLS:
                self.current[name] = new
                self.unseen.discard(name)
        return changed

    def doubt(self) -> list[str]:
        """The server says that its list has changed."""
        self.generation += 1
        gone = self.settle() if len(self.unconfirmed) > MAX_TOOLS else []
        self.unconfirmed |= self.current
        unseen, self.current, self.unseen = list(self.unseen), {}, set()
        return unseen + gone

    def settle(self) -> list[str]:
        """A listing has ended; what it did not confirm is gone."""
        gone, self.unconfirmed = list(self.unconfirmed), {}
        return gone
