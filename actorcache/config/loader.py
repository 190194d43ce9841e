"""Reads a YAML or JSON file into plain data, and remembers each value's line.

Every scalar but null stays text, and the model converts it. So a tool may be called `no`, `"60"`
is as good as `60`, and `1:30` is not silently 90.
"""

import codecs
import json
import os
import re
from typing import Any

import yaml

from actorcache.config.errors import ConfigError, Location, show

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000

_NULLS = ("", "~", "null", "Null", "NULL")
_MERGE = "<<"
_TAGS = ("str", "int", "float", "bool", "seq", "map")
_PASTED = (
    (r"\s*```", "a Markdown fence is not YAML; remove the line"),
    (r"\s*/[/*]", "neither YAML nor JSON has such comments; start it with '#'"),
    (r"[^#\"']*\xa0", "a no-break space (U+00A0) is not a space to YAML; type a plain one"),
)


class Document:
    """A config file's `data`. Raises ConfigError if the file holds no one clear mapping."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)
        self._lines: dict[Location, int] = {}
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self.data = self._parse(self._read())

    def line_of(self, location: Location) -> int:
        """The line of this value, or of the nearest one around it that the file spells out."""
        while location and location not in self._lines:
            location = location[:-1]
        return self._lines.get(location, 1)

    def error(self, line: int | None, message: str) -> ConfigError:
        where = self._path if line is None else f"{self._path}:{line}"
        return ConfigError(f"{where}: {message}")

    def _read(self) -> str:
        try:
            with open(os.path.expanduser(self._path), "rb") as file:
                raw = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise self.error(None, f"can't read it ({error.strerror}); check the path") from None
        if len(raw) > MAX_BYTES:
            raise self.error(None, "it is larger than 1 MiB; check that this is the config file")
        # JSON's rule for telling UTF-8, -16 and -32 apart, with or without a BOM, is YAML's too.
        encoding = json.detect_encoding(raw)
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError as error:
            before = codecs.decode(error.object[: error.start], error.encoding, "replace")
            raise self.error(
                before.count("\n") + 1, "this is not Unicode text; save the file as UTF-8"
            ) from None
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def _parse(self, text: str) -> dict[str, Any]:
        # JSON is YAML but for its tabs, which can stand only between its tokens.
        if "\t" in text and _is_json(text):
            text = text.replace("\t", " ")
        data = None
        try:
            self._events = yaml.parse(text, yaml.SafeLoader)
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    value = self._value(next(self._events), ())
                    if value is not None and data is not None:
                        raise self.error(_line(event), "a second document starts; remove the '---'")
                    data = data if value is None else value
        except yaml.reader.ReaderError as error:
            raise self.error(
                text.count("\n", 0, error.position) + 1,
                f"the character U+{error.character:04X} is not allowed; remove it",
            ) from None
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error, text) from None
        except ConfigError:
            raise
        except (ValueError, OverflowError):
            # PyYAML hands the digits of an escape to chr() unchecked.
            raise self.error(
                max(self._lines.values(), default=1),
                "an escape names no character; double the backslash, or use single quotes",
            ) from None
        if data is not None and not isinstance(data, dict):
            raise self.error(
                self.line_of(()),
                f"the file holds {show(data)}, not settings; write 'key: value' lines, "
                "such as 'cacheable_tools: [web_search]'",
            )
        return data or {}

    def _syntax_error(self, error: yaml.MarkedYAMLError, text: str) -> ConfigError:
        mark, opened = error.problem_mark, error.context_mark
        assert mark is not None
        if text[mark.index : mark.index + 1] == "\t":
            return self.error(mark.line + 1, "YAML allows no tab here; use spaces")
        # The parser often stumbles only some lines after one of these.
        for number, line in enumerate(text.split("\n")[: mark.line + 1], 1):
            for pattern, message in _PASTED:
                if re.match(pattern, line):
                    return self.error(number, message)
        what = error.problem
        if opened is not None and opened.line != mark.line:
            what = f"{what} ({error.context} from line {opened.line + 1})"
        fix = "check the indentation, quotes and brackets"
        if "escape" in str(error.problem):
            fix = "double the backslash, or use single quotes"
        elif "alias" in str(error.context):
            fix = "put a value that starts with '*' in quotes"
        return self.error(mark.line + 1, f"{what}; {fix}")

    def _value(self, event: Any, here: Location) -> Any:
        line, before = _line(event), self._values
        self._lines.setdefault(here, line)
        if len(here) > MAX_DEPTH:
            raise self.error(line, f"nested more than {MAX_DEPTH} deep; check the brackets")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self.error(
                    line, f"no anchor '&{event.anchor}' ends before this; put a glob in quotes"
                )
            value, size = self._anchors[event.anchor]
            self._count(size, line)
            return value
        self._count(1, line)
        if event.tag is not None and event.tag.removeprefix("tag:yaml.org,2002:") not in _TAGS:
            raise self.error(line, f"the YAML tag {show(event.tag)} is not supported; remove it")
        if isinstance(event, yaml.ScalarEvent):
            value = None if event.implicit[0] and event.value in _NULLS else _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item, (*here, len(value))))
        else:
            value = self._mapping(here)
        if event.anchor is not None:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _mapping(self, here: Location) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(_line(event), "a key must be text; put braces in quotes")
            key = _scalar(event)
            if key in mapping:
                first = self._lines[*here, key]
                raise self.error(
                    _line(event), f"duplicate key {show(key)}, first on line {first}; keep one"
                )
            self._lines[*here, key] = _line(event)
            mapping[key] = self._value(next(self._events), (*here, key))
        merged = mapping.pop(_MERGE, [])
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, dict):
                raise self.error(
                    self._lines[*here, _MERGE], f"'<<' can't merge {show(source)}; give a mapping"
                )
            for key, value in source.items():
                mapping.setdefault(key, value)
        return mapping

    def _count(self, values: int, line: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise self.error(
                line, f"more than {MAX_VALUES:,} values with aliases expanded; use globs for tools"
            )


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(event: yaml.ScalarEvent) -> str:
    # JSON escapes a character past U+FFFF as two halves, which YAML leaves apart.
    return str(event.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
