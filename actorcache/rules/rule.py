"""What the config says of one tool, and so what each of its calls is."""

import json
import re
from collections.abc import Mapping
from hashlib import sha256
from math import inf
from typing import Any

from msgspec.structs import replace

from actorcache.caller import Caller, Origin
from actorcache.config import Config, ReadConfig, WriteConfig
from actorcache.core.drops import EVERYTHING, NOTHING, Drop, Tags
from actorcache.core.entry import Terms
from actorcache.core.plan import NO_TERMS, Plan
from actorcache.log import log
from actorcache.rules import results
from actorcache.rules.binding import HIDDEN, AsPassed
from actorcache.rules.fields import ABSENT, reach
from actorcache.rules.forecast import Forecast
from actorcache.rules.keys import InCode, Keys, Unkeyable, encode
from actorcache.rules.profile import Known
from actorcache.rules.tags import Pieces, Template, call_tag, tenant_tag, user_tag
from actorcache.rules.validators import locator, paths_among

_NO_KEY = (
    "calls can't hit: an argument can't be part of a key; leave it out with ignore= or "
    "cache_key_fields, and if it names the user, give a caller="
)


class Rule:
    """One tool's rule. `keys` is None unless its reads may be stored."""

    def __init__(
        self,
        tool: str,
        config: Config,
        read: ReadConfig | None,
        write: WriteConfig | None,
        bypass: str = "",
        *,
        hint: bool | None = None,
        alias: str | None = None,
        server: str = "",
        local: bool = False,
        code: InCode | None = None,
        generation: float = inf,
        known: Known | None = None,
        context: bytes = b"",
        guarded: bool = False,
    ) -> None:
        """`hint` is the tool's `readOnlyHint`. The entries of a `local` rule stay in memory.

        `known` and `context` are from the server's profile. `--auto` has `guarded` rules.
        `server` is a tag for all reads of one MCP server.
        """
        self.tool, self.read, self.write, self.hint = tool, read, write, hint
        self.alias, self.generation = alias, generation
        self._own_tags: Tags = (f"tool:{tool}",)
        if alias is not None:  # Earlier releases match globs against the first tag alone.
            self._own_tags = (f"tool:{tool} {alias}", f"tool:{alias}", f"tool:{tool}")
        self.terms = NO_TERMS
        self.final_errors, self.max_bytes = config.final_errors, config.max_bytes
        self.stale_errors = None if read is None else read.stale_errors
        self.bypass = bypass  # Why a call that is no write is not cached.
        self.keys: Keys | None = None
        self.locate = locator(read.depends_on) if read and read.depends_on else None
        self.locates_slowly, self.is_guarded, self.known = False, guarded, known
        if guarded:
            self.locate = paths_among
        elif known is not None and read is not None and read.depends_on is None:
            self.locate, self.locates_slowly = known.locate, known.is_slow
        self.forecasts = [Forecast(tool, item) for item in read.prefetch] if read else []
        self.failure = re.compile(known.failure) if known and known.failure else None
        self.when = {}
        self._tags = []
        self._warned: set[str] = set()
        if read is not None:
            ttl = config.ttl if read.ttl_seconds is None else read.ttl_seconds
            verify = config.verify if read.verify is None else read.verify
            self.terms = Terms(ttl, read.stale_while_revalidate, read.stale_if_error, verify)
            self.when = {path: re.compile(pattern) for path, pattern in read.when.items()}
            self._tags = [Template(text, write=False) for text in read.tags]
            self._tags += [Template(server, write=False)] if server else []
            if not (ttl and config.max_entries and config.max_bytes):
                self.bypass = bypass or "never stored"
            if not self.bypass:
                self.keys = Keys(tool, read, config, code or InCode())
            if self.keys and not local:
                said = encode((self.keys.shape, read.when, sorted(read.tags)))
                digest = sha256(said + context).digest()
                self.terms = replace(self.terms, rule=digest, portable=bool(context))
        self.is_shared = self.keys is not None and not self.keys.by_user
        invalidates = write.invalidates if write else ()
        self._invalidates = [Template(text, write=True) for text in invalidates or ()]
        self._always = EVERYTHING if invalidates is None else NOTHING
        if self.when:
            self._always |= Drop(frozenset({f"tool:{tool}"}))
        self.may_write = bool(self.when or (read is None and (self._always or self._invalidates)))

    @classmethod
    def of_write(cls, name: str, config: Config, generation: int, drop: Drop) -> "Rule":
        """A write whose tags are known already, so that nothing in them is taken for a template."""
        rule = cls(name, config, None, WriteConfig(name="*"), generation=generation)
        rule._always = drop
        return rule

    def key(self, arguments: Mapping[str, Any], caller: Caller | None) -> bytes:
        """A read's key, or nothing. This is all that a hit needs."""
        keys = self.keys
        try:
            if keys is None or (self.when and not self._is_read(arguments)):
                return b""
            key = keys.call(arguments, caller)
            return key if caller is None else key + keys.caller(caller)
        except Exception:  # `plan` says why.
            return b""

    def plan(self, arguments: Mapping[str, Any], caller: Caller | None, key: bytes) -> Plan:
        """Describe a call for the owner. Whatever its arguments are, this does not raise."""
        if caller is not None and not isinstance(caller, Caller):
            raise TypeError(f"caller must be a Caller, not a {type(caller).__name__}")
        writes = self.read is None
        try:
            if writes or (self.when and not self._is_read(arguments)):
                writes = True
                return self._write(arguments)
            if self.keys is None:
                return Plan(self.tool, bypass=self.bypass)
            if not key:
                self.keys.call(arguments, caller)
                raise TypeError("the caller can't be part of a key")
            return self._read(self.keys, arguments, caller, key)
        except Unkeyable as error:
            self.warn(f"not cached: {error.warning}", **error.fields)
            return Plan(self.tool, bypass=error.reason)
        except Exception:
            drop = EVERYTHING if writes or self.when else NOTHING
            if self.keys is not None and not (writes or _NO_KEY in self._warned):
                self.warn_of_key(**self.keys.fault(arguments))
            return Plan(self.tool, bypass="unkeyable", drop=drop)

    def possible_tags(self) -> Tags:
        """By these, every write that may change one of its reads is noticed."""
        families = (tag for each in self._tags for tag in (each.family_tag, *each.marks))
        return (*self._own_tags, *families)

    def warn_of_key(self, **fault: str) -> None:
        self.warn(_NO_KEY, **fault)

    def warn(self, event: str, **fields: Any) -> None:
        """Say each thing once, however many calls it concerns."""
        if event not in self._warned:
            self._warned.add(event)
            log("warning", event, tool=self.tool, **fields)

    def _is_read(self, arguments: Mapping[str, Any]) -> bool:
        for path, pattern in self.when.items():
            if (value := reach(arguments, path)) is ABSENT:
                if isinstance(arguments, AsPassed):
                    self.warn(f"taken for a write: {HIDDEN}", field=path)
                return False
            text = value if isinstance(value, str) else json.dumps(value, default=repr)
            if not pattern.fullmatch(text):
                return False
        return True

    def _read(
        self, keys: Keys, arguments: Mapping[str, Any], caller: Caller | None, key: bytes
    ) -> Plan:
        call = key if caller is None else key[: len(key) - len(keys.caller(caller))]
        tags: Tags = self._own_tags
        if caller is not None and caller.user is not None and keys.by_user:
            tags += (user_tag(str(caller.user)),)
        if caller is not None and caller.tenant is not None and keys.by_tenant:
            tags += (tenant_tag(str(caller.tenant)),)
        if isinstance(caller, Origin):
            tags += caller.tags
        late, terms = [], self.terms
        marks: Tags = ()
        for template in self._tags:
            tags += (template.family_tag,)
            pieces = template.bind(arguments)
            if isinstance(arguments, AsPassed) and None in pieces:
                # Any write to the family drops it. Earlier releases' would not, in a storage.
                tags, terms = tags + template.marks, replace(terms, rule=b"")
            elif template.late and None not in pieces:
                late.append((template, pieces))
                marks += template.marks
            elif (filled := template.fill(pieces)) is None:
                meant = template.misspelt(arguments)
                self.warn("not cached: a tag can't be filled", tag=template.text, **meant)
                return Plan(self.tool, bypass="unfilled tag")
            else:
                tags += tuple(filled)
        return Plan(
            self.tool,
            key,
            tags,
            terms,
            call_tag(call),
            late_tags=late or None,
            marks=marks,
            generation=self.generation,
        )

    def _write(self, arguments: Mapping[str, Any]) -> Plan:
        known, late = self._always, []
        for template in self._invalidates:
            pieces = template.bind(arguments)
            if None in pieces and (meant := template.misspelt(arguments)):
                self.warn("a tag can't be filled, so its family goes", tag=template.text, **meant)
            if template.late:
                late.append((template, pieces))
            else:
                known |= template.drop(pieces)
        most = known
        for template, pieces in late:
            most |= template.drop(pieces)
        reason = (self.bypass if self.read is None else "") or "write"
        rest = (known, late) if late else None
        return Plan(self.tool, bypass=reason, drop=most, late_tags=rest, generation=self.generation)


def read_tags(plan: Plan, result: Any) -> Tags | None:
    """All of a read's tags, now that its result is there. None if one can't be filled."""
    if plan.late_tags is None:
        return plan.tags
    late: list[tuple[Template, Pieces]] = plan.late_tags
    tags, read = plan.tags, results.reader(result)
    for template, pieces in late:
        if (filled := template.fill(pieces, read)) is None:
            return None
        tags += tuple(filled)
    return tags


def changed(plan: Plan, result: Any) -> Drop:
    """What a write changed, now that its result is there."""
    if plan.late_tags is None:
        return plan.drop
    drop: Drop = plan.late_tags[0]
    read = results.reader(result)
    for template, pieces in plan.late_tags[1]:
        drop |= template.drop(pieces, read)
    return drop
