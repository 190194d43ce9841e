"""A file of JSON with comments, or of TOML, in which single keys and values can be replaced.

tree-sitter says where each of them stands, so every other byte stays as it is.
"""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import tree_sitter_json
import tree_sitter_toml
from tree_sitter import Language, Node, Parser

from actorcache.clients.places import Address

MAX_DEPTH = 6  # No address that is edited is longer.


class Edit(NamedTuple):
    start: int
    end: int
    text: bytes


class _Mention(NamedTuple):
    """One mention of a key, and the pair or TOML table that it is a part of."""

    key: Node
    whole: Node
    value: Node | None  # None if the key is not the pair's last.


class Document:
    def __init__(self, source: bytes, is_toml: bool) -> None:
        """Raises ValueError, with the line, if it can't be read."""
        self.source, self.is_toml = source, is_toml
        self._mentions: dict[Address, list[_Mention]] = defaultdict(list)
        grammar = tree_sitter_toml if is_toml else tree_sitter_json
        parser = Parser(Language(grammar.language()))
        text = source.decode("utf-8-sig")
        if is_toml:
            self.data: Any = tomllib.loads(text)
            self._index(parser.parse(source).root_node, ())
        else:
            plain = _without_extras(source, parser.parse(source).root_node)
            self.data = json.loads(plain.decode("utf-8-sig").rstrip() or "{}")
            for root in parser.parse(plain).root_node.named_children:
                self._index(root, ())

    def edited(self, edits: list[Edit]) -> "Document":
        source = self.source
        for start, end, text in sorted(edits, reverse=True):
            source = source[:start] + text + source[end:]
        return Document(source, self.is_toml)

    def text(self, address: Address) -> bytes:
        """A value as it is written."""
        value = self._value(address)
        return self.source[value.start_byte : value.end_byte]

    def set(self, address: Address, text: bytes) -> Edit:
        return Edit((value := self._value(address)).start_byte, value.end_byte, text)

    def rename(self, address: Address, name: str) -> list[Edit]:
        keys = [mention.key for mention in self._mentions[address]]
        return [Edit(key.start_byte, key.end_byte, self._spelt(key, name)) for key in keys]

    def add_before(self, address: Address, pairs: dict[str, bytes]) -> Edit:
        """New pairs, laid out like the one that they come before."""
        key, pair, value = self._mentions[address][-1]
        assert value is not None
        source, start = self.source, pair.start_byte
        line = re.search(rb"(\r?\n|\A)([ \t]*)\Z", source[max(0, start - 200) : start])
        joint = (line[1] or self.newline) + line[2] if line else b" "
        if self.is_inline(address) or not self.is_toml:
            joint = b"," + joint
        elif line is None:
            joint = self.newline
        prefix, sign = source[start : key.start_byte], source[key.end_byte : value.start_byte]
        written = (prefix + self._spelt(key, n) + sign + text + joint for n, text in pairs.items())
        return Edit(start, start, b"".join(written))

    def remove(self, address: Address) -> Edit:
        """The reverse of `add_before`."""
        pair, end = self._mentions[address][-1].whole, self._value(address).end_byte
        after = re.compile(rb"\s*,?\s*").match(self.source, end)
        assert after is not None
        if b"," in after[0] or self.source[after.end() : after.end() + 1] != b"}":
            return Edit(pair.start_byte, after.end(), b"")
        return Edit(self.source.rindex(b",", 0, pair.start_byte), end, b"")  # It is the last.

    def comment_out(self, address: Address, mark: bytes) -> list[Edit]:
        """Put a mark before each line of a TOML pair or table."""
        starts = set()
        for _, whole, _ in self._mentions[address]:
            last = [n for n in whole.named_children if n.type != "comment"][-1]
            start = self.source.rfind(b"\n", 0, whole.start_byte) + 1
            breaks = re.compile(rb"\n(?!\Z)").finditer(self.source, start, last.end_byte)
            starts |= {start, *(found.end() for found in breaks)}
        return [Edit(start, start, mark) for start in starts]

    def is_inline(self, address: Address) -> bool:
        holder = self._mentions[address][-1].whole.parent
        return holder is not None and holder.type == "inline_table"

    @property
    def newline(self) -> bytes:
        return b"\r\n" if b"\r\n" in self.source else b"\n"

    def _value(self, address: Address) -> Node:
        value = self._mentions[address][-1].value
        assert value is not None
        return value

    def _spelt(self, key: Node, name: str) -> bytes:
        """Another name, in the quotes that this key has."""
        quote = self.source[key.start_byte : key.start_byte + 1]
        quote = quote if quote in b"'\"" else b""
        return quote + name.encode() + quote

    def _index(self, holder: Node, base: Address) -> None:
        for whole in holder.named_children if len(base) < MAX_DEPTH else ():
            if whole.type in ("pair", "table"):
                first, *rest = (part for part in whole.named_children if part.type != "comment")
                address, keys = base, [*_keys(first)]
                value = rest[0] if whole.type == "pair" else None
                for key in keys:
                    address += (self._name(key),)
                    mention = _Mention(key, whole, value if key is keys[-1] else None)
                    self._mentions[address].append(mention)
                self._index(whole if value is None else value, address)

    def _name(self, key: Node) -> str:
        text = self.source[key.start_byte : key.end_byte].decode()
        return str(next(iter(tomllib.loads(f"{text}=0"))) if self.is_toml else json.loads(text))


def _keys(node: Node) -> Iterator[Node]:
    if node.type != "dotted_key":
        yield node
    else:
        for part in node.named_children:
            yield from _keys(part)


def _without_extras(source: bytes, root: Node) -> bytes:
    """Plain JSON in the same places: comments and trailing commas become spaces."""
    plain, left, comma = bytearray(source), [root], None
    while left:
        node = left.pop()
        if node.type == "comment":
            span = slice(node.start_byte, node.end_byte)
            plain[span] = re.sub(rb"[^\n]", b" ", source[span])
        elif node.child_count and node.type != "string":
            left += reversed(node.children)
        elif not node.is_missing:
            if comma is not None and node.type in ("]", "}"):
                plain[comma] = ord(" ")
            comma = node.start_byte if node.type == "," else None
    return bytes(plain)


def literal(value: str | list[str]) -> bytes:
    """A value, written so that it means the same in JSON and in TOML."""
    return json.dumps(value, ensure_ascii=False).encode()
