"""Which rule each tool gets."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeVar

from actorcache.config import Config, ReadConfig, WriteConfig
from actorcache.config.templates import is_glob
from actorcache.log import log
from actorcache.rules import typos
from actorcache.rules.keys import InCode
from actorcache.rules.profile import Known, Profile
from actorcache.rules.rule import Rule

GUARDED_TTL = 3600  # The most that a tool can earn, unless the config gives a TTL.
_Named = TypeVar("_Named", ReadConfig, WriteConfig)


class Rules(dict[Any, Rule]):
    """Rules by tool name, or by the arguments of `_resolve`; each is resolved once."""

    limit = 4096  # Callers choose the names.

    def __init__(
        self,
        config: Config,
        profile: Profile | None = None,
        auto: bool = False,
        generation: int = 0,
    ) -> None:
        """`profile` is the server's. With `auto`, tools that it does not cover get guards."""
        self.config, self.profile, self.auto = config, profile, auto
        self.generation = generation  # It rises whenever the config is replaced.
        self._warned: set[str] = set()
        self.profile_name = profile.name if profile else ""
        self.has_forecasts = any(read.prefetch for read in config.cacheable_tools)
        # A profile's writes spare its own reads, but know nothing of those that the user adds.
        has_reads = any(read.ttl_seconds != 0 for read in config.cacheable_tools)
        self._writes = profile.writes if profile and not has_reads else {}
        # Which writes change which reads. This is a part of the stored format.
        self.dependencies: list[Any] = [
            sorted([read.name, sorted(read.tags)] for read in config.cacheable_tools if read.tags),
            {w.name: w.invalidates and sorted(w.invalidates) for w in config.writing_tools},
            *([dict(self._writes)] if self._writes else []),
        ]

    def __missing__(self, key: Any) -> Rule:
        if len(self) >= self.limit:
            self.clear()
        rule = self[key] = self._resolve(*key) if isinstance(key, tuple) else self._resolve(key)
        return rule

    def needs_hint(self, tool: str) -> bool:
        """Whether the server's `readOnlyHint` could change this tool's rule."""
        config = self.config
        return not (_exact(config.cacheable_tools, [tool]) or _find(config.writing_tools, [tool]))

    def declare(
        self, tool: str, read: Mapping[str, Any] | None, invalidates: Any, local: bool, code: InCode
    ) -> Rule:
        """The rule of a decorated function: the config's, under the options given in code.

        The config's word stands where it is the more careful: it can switch caching off for a
        tool, make it a write, and add tags.
        """
        config = self.config
        rule = partial(Rule, tool, config, generation=self.generation)
        listed = write = _find(config.writing_tools, [tool])
        if invalidates is not None:
            own = WriteConfig(name=tool, invalidates=invalidates).invalidates or ()
            write = WriteConfig(
                name=tool, invalidates=_both(own, listed.invalidates if listed else ())
            )
        if read is None:
            return rule(None, write or WriteConfig(name=tool))
        base = _find(config.cacheable_tools, [tool])
        options = base.model_dump(exclude_unset=True) if base else {}
        merged = ReadConfig.model_validate({**options, **read, "name": tool})
        is_named = base is not None and base.name == tool
        if listed is not None and not (merged.when or is_named):
            return rule(None, write)
        if base is not None:
            ttl = 0 if base.ttl_seconds == 0 else merged.ttl_seconds
            tags = _both(merged.tags, base.tags)
            merged = merged.model_copy(update={"ttl_seconds": ttl, "tags": tags})
        if not ("cache_key_fields" in read or is_named):
            code = code._replace(is_closed=False)
        write = write or self._unlisted()
        return rule(merged, write, self._excluded([tool]), local=local, code=code)

    def _resolve(
        self, tool: str, hint: bool | None = None, alias: str | None = None, server: str = ""
    ) -> Rule:
        """`hint` is its `readOnlyHint`. `server` is its MCP server's tag, where there are many."""
        if not isinstance(tool, str):
            raise TypeError(f"a tool's name must be text, not a {type(tool).__name__}")
        config, names = self.config, [tool] if alias is None else [tool, alias]
        write = _find(config.writing_tools, names)
        read = _exact(config.cacheable_tools, names)
        if read is None and write is None and hint is not False:
            never_first = sorted(config.cacheable_tools, key=lambda read: read.ttl_seconds != 0)
            read = _find(never_first, names)
        rule = partial(
            Rule, tool, config, hint=hint, alias=alias, server=server, generation=self.generation
        )
        known = self.profile.reads.get(tool) if self.profile else None
        if read is not None:
            # The user's rule wins. But where it is silent, what the profile can check is checked.
            known = known if self.profile and self.profile.is_here else None
            return rule(read, write or self._unlisted(server), self._excluded(names), known=known)
        if write is not None:
            self._warn(tool, typos.in_tags(write, config))
            return rule(None, write)
        if (hint and config.read_only) or (self.auto and known and hint is None):
            return self._read_only(rule, known, self._excluded(names))
        if tool in self._writes:
            return rule(None, WriteConfig(name=tool, invalidates=self._writes[tool]))
        if hint:
            return rule(None, None, "not chosen")
        if (write := self._unlisted(server)) is None:
            self._warn(tool, typos.in_name(tool, config))
        return rule(None, write, "unlisted")

    def _warn(self, tool: str, warnings: Iterable[str]) -> None:
        for warning in sorted({*warnings} - self._warned):
            self._warned.add(warning)
            log("warning", warning, tool=tool)

    def _read_only(self, rule: "partial[Rule]", known: Known | None, bypass: str) -> Rule:
        """A read that no rule of the user's names. A TTL that the user has given still stands."""
        profile = self.profile

        def lasting(ttl: float, tags: tuple[str, ...] = ()) -> ReadConfig:
            given = "ttl" in self.config.model_fields_set
            return ReadConfig(name="*", ttl_seconds=None if given else ttl, tags=tags)

        if profile is None:
            read = lasting(GUARDED_TTL) if self.auto else ReadConfig(name="*")
            return rule(read, None, bypass, guarded=self.auto)
        if known is None:
            return rule(ReadConfig(name="*"), None, "changes by itself")
        if known.locate and not profile.is_here:
            return rule(ReadConfig(name="*"), None, "server elsewhere")
        read = lasting(known.ttl, known.tags)
        return rule(read, None, bypass, known=known, context=profile.context)

    def _excluded(self, names: list[str]) -> str:
        chosen = self.config.tool_names
        return "" if chosen is None or any(_matches(c, names) for c in chosen) else "not chosen"

    def _unlisted(self, server: str = "") -> WriteConfig | None:
        if server and self.config.unlisted_tools is None:
            return WriteConfig(name="*", invalidates=(server,))
        return WriteConfig(name="*") if self.config.unlisted_tools == "flush" else None


def _both(tags: tuple[str, ...], more: tuple[str, ...] | None) -> tuple[str, ...]:
    return (*tags, *(tag for tag in more or () if tag not in tags))


def _matches(pattern: str, names: list[str]) -> bool:
    return pattern in names or (is_glob(pattern) and any(fnmatchcase(n, pattern) for n in names))


def _exact(rules: Iterable[_Named], names: list[str]) -> _Named | None:
    return next((rule for name in names for rule in rules if rule.name == name), None)


def _find(rules: Iterable[_Named], names: list[str]) -> _Named | None:
    return _exact(rules, names) or next((r for r in rules if _matches(r.name, names)), None)
