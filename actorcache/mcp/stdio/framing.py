"""Cut a stream of bytes into lines."""

import re

from msgspec import Raw, Struct

from actorcache.mcp.wire import MAX_MESSAGE

_ENDS = 512
_ID = rb'"id"\s*:\s*(-?\d+|"[^"\\]*")\s*'
_OTHER = rb'"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*'
_ID_FIRST = re.compile(rb"\A\s*\{\s*(?:%b,\s*)*%b," % (_OTHER, _ID))
_ID_LAST = re.compile(rb",\s*%b(?:,\s*%b)*\}\s*\Z" % (_ID, _OTHER))


class Oversized(Struct, frozen=True):
    """A line that was too long to keep. `id` is its message's, if that stood at either end."""

    id: Raw | None


class Framer:
    def __init__(self, limit: int = MAX_MESSAGE) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes | Oversized]:
        """The lines that this chunk completes, each with its newline. An empty chunk is the end."""
        if not chunk:
            return [self._finish(b"")] if self._size else []
        lines = []
        start = 0
        while end := chunk.find(b"\n", start) + 1:
            lines.append(self._finish(chunk[start:end]))
            start = end
        if start < len(chunk):
            self._keep(chunk[start:])
        return lines

    def _keep(self, part: bytes) -> None:
        self._parts.append(part)
        self._size += len(part)
        if self._size > self._limit:
            head = b"".join(part[:_ENDS] for part in self._parts[:_ENDS])[:_ENDS]
            tail = b"".join(part[-_ENDS:] for part in self._parts[-_ENDS:])[-_ENDS:]
            self._parts = [head, tail]

    def _finish(self, part: bytes) -> bytes | Oversized:
        if not self._size and len(part) <= self._limit:
            return part
        self._keep(part)
        parts, size, self._parts, self._size = self._parts, self._size, [], 0
        if size <= self._limit:
            return b"".join(parts)
        match = _ID_FIRST.search(parts[0]) or _ID_LAST.search(parts[1])
        return Oversized(Raw(match[1]) if match else None)
