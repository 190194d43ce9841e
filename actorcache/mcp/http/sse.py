"""Find the messages in a stream of server-sent events, keeping its bytes as they are."""

import re
from typing import NamedTuple

from actorcache.mcp.wire import MAX_MESSAGE

_LINE_END = re.compile(rb"\r\n|\n|\r")


class Piece(NamedTuple):
    raw: bytes
    data: bytes | None = None  # The message, if these bytes hold a whole one.


class Events:
    """Holds bytes back only from an event's first line of data until its end."""

    def __init__(self, limit: int = MAX_MESSAGE) -> None:
        self.limit = limit
        self.skipped = False  # Whether an event has passed unread, being over the limit.
        self._raw = bytearray()
        self._line = bytearray()
        self._data = bytearray()
        self._is_message = True
        self._after_cr = False
        self._first_line = True
        self._overflowed = False

    @property
    def held(self) -> int:
        return len(self._raw)

    def feed(self, chunk: bytes) -> list[Piece]:
        pieces = []
        start = int(self._after_cr and chunk.startswith(b"\n"))
        self._raw += chunk[:start]
        self._after_cr = chunk.endswith(b"\r") if chunk else self._after_cr
        for end in _LINE_END.finditer(chunk, start):
            self._line += chunk[start : end.start()]
            self._raw += chunk[start : end.end()]
            start = end.end()
            if (piece := self._line_ended()) is not None:
                pieces.append(piece)
        self._line += chunk[start:]
        self._raw += chunk[start:]
        if len(self._raw) > self.limit:
            self._overflowed = self.skipped = True
            self._data.clear()
            del self._line[1:]
        if self._raw and (self._overflowed or not (self._data or self._line)):
            pieces.append(self.rest())
        return pieces

    def rest(self) -> Piece:
        raw, self._raw = bytes(self._raw), bytearray()
        return Piece(raw)

    def _line_ended(self) -> Piece | None:
        line, self._line = bytes(self._line), bytearray()
        if self._first_line:
            line, self._first_line = line.removeprefix(b"\xef\xbb\xbf"), False
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data" and not self._overflowed:
            self._data += value
            self._data += b"\n"
        elif name == b"event":
            self._is_message = value in (b"", b"message")
        elif not line:
            whole = self._data and self._is_message and not self._overflowed
            data = bytes(memoryview(self._data)[:-1]) if whole else None
            self._data, self._is_message, self._overflowed = bytearray(), True, False
            return Piece(self.rest().raw, data)
        return None if self._data else self.rest()
