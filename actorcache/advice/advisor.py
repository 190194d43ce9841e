"""From evidence to rules. Where evidence is thin, a write keeps dropping what it might change."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from actorcache.advice.evidence import Read, Repeat, Spans, Write, fields_of, is_result
from actorcache.advice.files import Files
from actorcache.advice.observations import PROFILE, Observation
from actorcache.config.templates import is_glob

ENOUGH = 3  # Observations that make a pattern.


@dataclass
class Item:
    """One tool's rule, and why."""

    rule: dict[str, Any]
    reasons: list[str]

    def refuse(self, reason: str) -> None:
        self.rule["ttl_seconds"] = 0
        self.reasons.append(f"Never stored: {reason}")


@dataclass
class Advice:
    reads: list[Item] = field(default_factory=list)
    writes: list[Item] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    calls: list[Observation] = field(default_factory=list)  # As its rules would key them.

    def settings(self) -> dict[str, Any]:
        return {
            "cacheable_tools": [item.rule for item in self.reads],
            "writing_tools": [item.rule for item in self.writes],
            "unlisted_tools": "flush",
        }


class Link(NamedTuple):
    """A write's field that has had the values of a read's argument."""

    write: Write
    path: str
    read: Read
    argument: str
    shared: int

    @property
    def names_agree(self) -> bool:
        ours, theirs = (re.sub(r"[_-]|s$", "", p.lower().rpartition(".")[2]) for p in self[1::2])
        return ours.endswith(theirs) or theirs.endswith(ours)

    def touches(self, repeat: Repeat) -> bool:
        return self.write.named(self.path, repeat.first.arguments[self.argument], repeat)

    def tag(self, path: str) -> str:
        files = all(value.startswith("/") for value in self.read.values[self.argument])
        return f"{self.argument.replace('.', '_')}:{{{path}{'|path' * files}}}"


def advise(calls: Sequence[Observation], named: Sequence[str] = ()) -> Advice:
    """`named` are globs of tools that the user vouches for as reads."""
    by_tool = defaultdict(list)
    for call in calls:
        by_tool[call.tool].append(call)
    safe = {
        name
        for name, group in by_tool.items()
        if name in named
        or all(call.read_only or call.chosen for call in group)
        or (group[-1].read_only is None and any(fnmatchcase(name, glob) for glob in named))
    }
    writes = [Write(name, group) for name, group in sorted(by_tool.items()) if name not in safe]
    any_write = Spans(call for write in writes for call in write.calls)
    files = {name: Files.study(by_tool[name]) for name in safe}
    reads = [
        Read.study(name, [*map(files[name].apply, by_tool[name])], any_write)
        for name in safe
        if _is_plain(name)
    ]
    reads.sort(key=lambda read: (-_at_stake(read), read.name))

    advice, items = Advice(), {}
    advice.calls = [files[c.tool].apply(c) if c.tool in files else c for c in calls]
    advice.notes += _unmarked(writes)
    for read in reads:
        advice.reads.append(item := _read_item(read))
        _add_files(item, read, files[read.name])
        if item.rule.get("ttl_seconds") != 0:
            items[read] = item
    links = {read: _links(read, writes) for read in items}
    dropped = {read: dict(_unsafe(read, writes, links[read])) for read in items}
    for write in writes:
        if not _is_plain(write.name):
            advice.notes.append(f"{write.name!r} can't be named in a rule, so it flushes.")
            continue
        own = [link for read in items for link in links[read] if link.write is write]
        whole = {read: why[write] for read, why in dropped.items() if write in why}
        advice.writes.append(item := _write_item(write, own, whole))
        for link in own:
            tags = (
                items[link.read].rule.setdefault("tags", []) if "invalidates" in item.rule else None
            )
            if tags is not None and link.tag(link.argument) not in tags:
                tags.append(link.tag(link.argument))
    return advice


def _is_plain(name: str) -> bool:
    return bool(name) and name == name.strip() and not (is_glob(name) or {"{", "}"} & set(name))


def _at_stake(read: Read) -> float:
    return sum(repeat.second.seconds for repeat in read.repeats if not repeat.changed)


def _read_item(read: Read) -> Item:
    rule: dict[str, Any] = {"name": read.name}
    calls, repeats = len(read.calls), len(read.repeats)
    if not repeats:
        return Item(rule | {"ttl_seconds": 0}, [f"Not stored: none of {calls} calls was a repeat."])
    reasons = [f"{repeats} of {calls} calls were repeats; {_at_stake(read):.3g} s at stake."]
    item = Item(rule, reasons)
    if read.calls[-1].volatile:
        item.refuse("the server's profile knows that it changes with no write.")
    elif all(repeat.changed for repeat in read.repeats):
        item.refuse("its answer differed at every repeat.")
    elif not read.lifetimes:
        reasons.append(
            "Default TTL, untested: each change of an answer came after a write "
            if any(repeat.changed for repeat in read.repeats)
            else "Default TTL, untested: no answer was seen to change without a cause "
        )
        reasons[-1] += f"(the longest watched stayed the same for {read.longest_unchanged:.3g} s)."
    else:
        # With a quarter of a short life, few hits fall after a change.
        life = sorted(read.lifetimes)[len(read.lifetimes) // 4]
        reasons.append(
            f"Answers that changed with no write through the proxy: {len(read.lifetimes)}. "
            "Something else changes this data, such as an editor, another program or time."
        )
        if ttl := int(float(f"{life / 4:.2g}")):
            rule["ttl_seconds"] = ttl
            reasons.append(
                f"The TTL is a quarter of {life:.3g} s, which a short-lived answer lasted."
            )
        else:
            item.refuse("some answers were not seen to last even for seconds.")
    return item


def _add_files(item: Item, read: Read, files: Files) -> None:
    if files.explained:
        item.reasons.append(f"Answers that changed together with their files: {files.explained}.")
    if files.checked == [PROFILE]:
        item.reasons.append("The server's profile checks what this depends on.")
    elif files.checked:
        item.rule["depends_on"] = [f"{{{name}}}" for name in files.checked]
    elif files.unchecked and read.lifetimes:
        item.rule["depends_on"] = [f"{{{name}}}" for name in files.unchecked]
        item.refuse(
            "this log has no states of files. If the answer comes from these paths alone, remove "
            "ttl_seconds; to find out, record again."
        )


def _unmarked(writes: list[Write]) -> list[str]:
    """A tool with no mark at all is taken for a write, though it may only read."""
    names = [write.name for write in writes if write.calls[-1].read_only is None]
    if not names:
        return []
    return [
        f"The server does not mark these tools, so they count as writes: {', '.join(names)}.",
        "Name each that only reads, and ask again: actorcache advise --cache NAME LOG",
    ]


def _links(read: Read, writes: list[Write]) -> list[Link]:
    """The fields by which writes name what this tool reads."""
    chosen: list[Link] = []
    doubtful: list[Link] = []
    changes = [repeat for repeat in read.repeats if repeat.changed]
    for argument, first_read in read.values.items():
        is_id = read.is_named_by(argument)
        for write in writes:
            for path, calls in write.fields.items():
                # A new id in a result names nothing that anyone could have read before.
                shared = sum(
                    value in first_read
                    and (not is_result(path) or first_read[value] < group[-1].end)
                    for value, group in calls.items()
                )
                link = Link(write, path, read, argument, shared)
                if not shared:
                    continue
                likely = link.names_agree or (shared >= ENOUGH and shared >= len(calls) / 2)
                if likely and not is_id:
                    # An argument that many calls share links them unless the log shows otherwise.
                    likely = (
                        link.names_agree
                        and not is_result(path)
                        and _count(link, changed=False) < ENOUGH
                    )
                (chosen if likely else doubtful).append(link)
    for link in sorted(doubtful, key=lambda link: (is_result(link.path), -link.shared)):
        left = [r for r in changes if link.touches(r) and not any(c.touches(r) for c in chosen)]
        if len(left) >= 2 and _count(link, changed=True) >= _count(link, changed=False):
            chosen.append(link)
    return [link for link in chosen if not _repeats_an_argument(link, chosen)]


def _count(link: Link, *, changed: bool) -> int:
    return sum(repeat.changed == changed and link.touches(repeat) for repeat in link.read.repeats)


def _repeats_an_argument(link: Link, links: list[Link]) -> bool:
    """Such a tag adds nothing, and costs its whole family whenever the write fails."""
    same = link.write, link.argument
    paths = [o.path for o in links if (o.write, o.argument) == same and not is_result(o.path)]
    return is_result(link.path) and all(
        set(fields.get(link.path, ())) <= {v for path in paths for v in fields.get(path, ())}
        for fields in map(fields_of, link.write.successes)
    )


def _unsafe(read: Read, writes: list[Write], links: list[Link]) -> Iterator[tuple[Write, str]]:
    """The writes that must drop all of this tool's answers, and why."""
    blamed: set[Write] = set()
    suspects = [
        {write for write in writes if write.any_ran.within(repeat)}
        for repeat in read.repeats
        if repeat.changed and not any(link.touches(repeat) for link in links)
    ]
    for group in sorted(suspects, key=len):
        blamed |= set() if group & blamed else group
    for write in writes:
        own = [link for link in links if link.write is write]
        if write in blamed:
            yield write, "an answer changed across this write, and no tag explains it"
        elif not any(link.names_agree or _count(link, changed=True) for link in own):
            calm = sum(not r.changed and write.succeeded.within(r) for r in read.repeats)
            if calm < ENOUGH:
                yield write, f"thin evidence, answers seen to outlast this write: {calm}"


def _write_item(write: Write, links: list[Link], whole: dict[Read, str]) -> Item:
    rule: dict[str, Any] = {"name": write.name}
    if len(write.successes) < ENOUGH:
        return Item(rule, [f"Keeps the flush: thin evidence, successes: {len(write.successes)}."])
    if not links:
        return Item(rule, ["Keeps the flush: it names nothing that a cached read names."])
    tags = [link.tag(link.path) for link in links] + [f"tool:{read.name}" for read in whole]
    reasons = [
        f"{link.path} named {link.read.name}'s {link.argument} (values in common: {link.shared}); "
        f"answers after it: {_count(link, changed=True)} changed, "
        f"{_count(link, changed=False)} did not."
        for link in links
    ]
    reasons += [f"Drops all of {read.name}: {why}." for read, why in whole.items()]
    return Item(rule | {"invalidates": list(dict.fromkeys(tags))}, reasons)
