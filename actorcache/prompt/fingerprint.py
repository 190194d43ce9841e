"""Tell whether a prompt's prefix is the one that the provider has cached."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from types import MappingProxyType
from typing import Any, Self

from msgspec import msgpack

from actorcache.prompt.objects import as_dicts, plain
from actorcache.prompt.tools import read

# Equal bytes mean equal tools. Unlike `==`, this tells 1 from 1.0 and true, and sees key order.
_identity = msgpack.Encoder(enc_hook=plain).encode


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()


@dataclass(frozen=True)
class ToolDigests:
    """A list of tools, as digests. Any reordering changes `wire`, and none changes `tools`."""

    tools: str
    wire: str
    by_name: Mapping[str, tuple[str, str]]  # The same two for each tool, in the list's order.

    @classmethod
    def of(cls, tools: Iterable[Any]) -> Self:
        rows = []
        for tool in read(tools):
            text = json.dumps(tool.entry, default=plain)
            canonical = json.dumps(json.loads(text), sort_keys=True)
            rows.append((tool.name, _digest(canonical), _digest(text)))
        by_name: dict[str, tuple[str, str]] = {}
        for name, content, wire in rows:
            earlier = by_name.get(name, ("", ""))
            by_name[name] = earlier[0] + content, earlier[1] + wire
        return cls(
            _digest("".join(sorted(row[1] for row in rows))),
            _digest("".join(row[2] for row in rows)),
            MappingProxyType(by_name),
        )


class ToolCatalogCache:
    """Keeps the digests of the latest lists of tools, so an unchanged list is cheap to check."""

    def __init__(self, max_catalogs: int = 8) -> None:
        if max_catalogs < 0:
            raise ValueError(f"max_catalogs is {max_catalogs}; it must be 0 or more")
        self._limit = max_catalogs
        # Comparing a few dumps is quicker than hashing one, so this is no dict. The tuple is
        # replaced whole, which lets threads share the cache.
        self._catalogs: tuple[tuple[bytes, ToolDigests], ...] = ()

    def __len__(self) -> int:
        return len(self._catalogs)

    def get(self, tools: Iterable[Any]) -> ToolDigests:
        """Equal tools in equal order give the same object. One changed in place is seen."""
        tools = as_dicts(tools)
        try:
            identity = _identity(tools)
        except (ValueError, OverflowError):  # MessagePack has no huge integer or lone surrogate.
            identity = json.dumps(tools, default=plain).encode()
        for known, catalog in self._catalogs:
            if known == identity:
                return catalog
        catalog = ToolDigests.of(tools)
        self._catalogs = ((identity, catalog), *self._catalogs)[: self._limit]
        return catalog

    def invalidate(self) -> None:
        self._catalogs = ()


@dataclass(frozen=True)
class PrefixFingerprint:
    """SHA-256 digests, in hex. Only `wire` changes when tools or their keys are reordered."""

    system: str
    tools: str
    combined: str
    wire: str

    @classmethod
    def compute(
        cls, system: Any, tools: Iterable[Any], catalog: ToolCatalogCache | None = None
    ) -> Self:
        """`system` is the prompt's text, its list of blocks, or None."""
        return cls._of(system, ToolDigests.of(tools) if catalog is None else catalog.get(tools))

    @classmethod
    def _of(cls, system: Any, catalog: ToolDigests) -> Self:
        if system is None or isinstance(system, str):
            prompt = _digest(system or "")
        else:  # No UTF-8 text starts with this byte, so blocks never get the digest of a text.
            prompt = sha256(b"\xff" + json.dumps(system, default=plain).encode()).hexdigest()
        return cls(prompt, catalog.tools, _digest(prompt + catalog.tools), catalog.wire)


@dataclass(frozen=True)
class Drift:
    """What changed since the last check. Tools are given by name."""

    stable: bool = True
    system: bool = False
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    reordered: tuple[str, ...] = ()  # They moved in the list, or their own keys did.

    def __str__(self) -> str:
        parts = ["system prompt changed"] * self.system + [
            f"tools {how}: {', '.join(names)}"
            for how in ("added", "removed", "changed", "reordered")
            if (names := getattr(self, how))
        ]
        return "; ".join(parts) or ("stable" if self.stable else "tools reordered")


class PrefixStabilityManager:
    """Compares each turn's prefix with the one before, and counts how often it has changed."""

    def __init__(self) -> None:
        self.catalog = ToolCatalogCache()
        self.pinned: PrefixFingerprint | None = None
        self.checks = self.changes = 0
        self._tools: Mapping[str, tuple[str, str]] = {}

    @property
    def stability_ratio(self) -> float:
        return (self.checks - self.changes) / self.checks if self.checks else 1.0

    def check(self, system: Any, tools: Iterable[Any]) -> Drift:
        """What has changed since the last check. The first check is always stable."""
        catalog = self.catalog.get(tools)
        fingerprint = PrefixFingerprint._of(system, catalog)
        pinned, self.pinned = self.pinned, fingerprint
        old, new = self._tools, catalog.by_name
        self._tools = new
        self.checks += 1
        if pinned is None or pinned == fingerprint:
            return _STABLE
        self.changes += 1
        kept = [name for name in new if name in old]
        changed = tuple(name for name in kept if old[name][0] != new[name][0])
        return Drift(
            stable=False,
            system=pinned.system != fingerprint.system,
            added=tuple(name for name in new if name not in old),
            removed=tuple(name for name in old if name not in new),
            changed=changed,
            reordered=tuple(
                name
                for name, was in zip(kept, (name for name in old if name in new), strict=True)
                if name != was or (old[name] != new[name] and name not in changed)
            ),
        )


_STABLE = Drift()
