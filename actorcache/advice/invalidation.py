"""What each write must drop. Where evidence is thin, it keeps dropping what it might change."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from actorcache.advice.evidence import ENOUGH, PLENTY, Read, Repeat, Write, fields_of, is_result

_ID = re.compile(r"(\b|_)(id|uuid|key|path|uri|url|number|sku)s?$|(Id|ID)s?$")


class Link(NamedTuple):
    """A write's field that has had the values of a read's argument."""

    write: Write
    path: str
    read: Read
    argument: str
    shared: int  # How many values the two have had in common.

    @property
    def names_agree(self) -> bool:
        names = (path.lower().rpartition(".")[2] for path in (self.path, self.argument))
        ours, theirs = (re.sub(r"[_-]|s$", "", name) for name in names)
        return ours.endswith(theirs) or theirs.endswith(ours)

    @property
    def is_proven(self) -> bool:
        """Whether this argument is the read's only one, and was seen to name what changed."""
        return len(self.read.values) == 1 and count(self, changed=True) >= ENOUGH

    def touches(self, repeat: Repeat) -> bool:
        return self.write.named(self.path, repeat.first.arguments[self.argument], repeat)

    def tag(self, path: str) -> str:
        """This link's tag, filled from `path`: the write's field, or the read's argument."""
        names_files = all(value.startswith("/") for value in self.read.values[self.argument])
        hole = f"{path}|path" if names_files else path
        return f"{self.argument.replace('.', '_')}:{{{hole}}}"


def links_of(read: Read, writes: list[Write]) -> list[Link]:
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
                        and count(link, changed=False) < ENOUGH
                    )
                (chosen if likely else doubtful).append(link)
    for link in sorted(doubtful, key=lambda link: (is_result(link.path), -link.shared)):
        left = [r for r in changes if link.touches(r) and not any(c.touches(r) for c in chosen)]
        if len(left) >= 2 and count(link, changed=True) >= count(link, changed=False):
            chosen.append(link)
    # A value in common is no proof: an order names a product, which it never changes.
    if read.is_steady:
        chosen = [link for link in chosen if count(link, changed=False) < ENOUGH]
    return [link for link in chosen if not _repeats_an_argument(link, chosen)]


def count(link: Link, *, changed: bool) -> int:
    """How often the write named a read, whose next answer then had `changed`, or had not."""
    return sum(repeat.changed == changed and link.touches(repeat) for repeat in link.read.repeats)


def _repeats_an_argument(link: Link, links: list[Link]) -> bool:
    """Whether a field of the write's result only repeats an argument that is linked already.

    Its tag would add nothing, and would drop its whole family whenever the write fails.
    """
    same = link.write, link.argument
    paths = [o.path for o in links if (o.write, o.argument) == same and not is_result(o.path)]
    return is_result(link.path) and all(
        set(fields.get(link.path, ())) <= {v for path in paths for v in fields.get(path, ())}
        for fields in map(fields_of, link.write.successes)
    )


def whole_drops(
    read: Read, writes: list[Write], links: list[Link], gauges: int
) -> Iterator[tuple[Write, str]]:
    """The writes that must drop all of this tool's answers, and why.

    `gauges` is how many of the service's reads have no arguments, and were seen to change.
    """
    blamed: set[Write] = set()
    suspects = [
        {write for write in writes if write.any_ran.within(repeat)}
        for repeat in read.repeats
        if repeat.changed and not any(link.touches(repeat) for link in links)
    ]
    # With no id to go by, nothing says which of several writes it was, so each is blamed.
    for group in sorted(suspects, key=len):
        if not (links and group & blamed):
            blamed |= group
    for write in writes:
        if write in blamed:
            yield write, "an answer changed across this write, and no tag explains it"
        elif read.is_bare and (
            gauges > 1 or (gauges and not any(c.arguments for c in write.calls))
        ):
            # Such a read can stay the same for a whole log, as a speed test does with no signal.
            yield write, "reads with no arguments show a state that this write may change"
        elif why := _doubt(
            read, write, [link for link in links if link.write is write], bool(links)
        ):
            yield write, why


def _doubt(read: Read, write: Write, own: list[Link], has_links: bool) -> str:
    """Why the log does not show that a write leaves alone all that its tags do not name."""
    calm = sum(not r.changed and write.succeeded.within(r) for r in read.repeats)
    is_rare = len(write.successes) < ENOUGH
    if is_rare and not read.is_steady:
        return f"thin evidence, successes of this write: {len(write.successes)}"
    related = are_related(read.name, write.name)
    if related and own and not any(_ID.search(link.argument) or link.is_proven for link in own):
        return "it may replace the value that this read looks for, and it names only the new one"
    if not is_rare and any(link.names_agree or count(link, changed=True) for link in own):
        return ""
    # A write may change something only now and then, as one that switches on what is on already.
    if read.is_steady and not related:
        needed = min(ENOUGH, len(write.successes)) or 1
    else:
        is_calm = has_links or not any(repeat.changed for repeat in read.repeats)
        needed = ENOUGH if is_calm and not related else PLENTY
    if calm < needed or (is_rare and related):
        return f"thin evidence, answers seen to outlast this write: {calm}"
    return ""


def kin(writes: list[Write]) -> Iterator[tuple[str, list[Write]]]:
    """A glob for each group of writes whose names have one verb and one object, and that group."""
    groups: dict[str, list[Write]] = {}
    for write in writes:
        if start := re.fullmatch(r"(\w+?_\w+_)[a-z]+", write.name):
            groups.setdefault(f"{start[1]}*", []).append(write)
    return ((glob, group) for glob, group in groups.items() if len(group) > 1)


def are_related(one: str, other: str) -> bool:
    return bool(_words(one) & _words(other))


def _words(name: str) -> set[str]:
    """What a tool's name says that it is about. The first word is most often a verb."""
    words = [word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[a-z]{3,}", name)]
    return set(words[1:] or words)
