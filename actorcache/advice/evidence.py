"""What a log shows of each read and each write."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from actorcache.advice.observations import Observation

ENOUGH = 3  # So many observations make a pattern.
PLENTY = 10  # So many also rule out an effect that comes only now and then.


class Spans:
    """When some calls ran."""

    def __init__(self, calls: Iterable[Observation]) -> None:
        calls = list(calls)
        self._starts = sorted(call.start for call in calls)
        self._ends = sorted(call.end for call in calls)

    def within(self, repeat: "Repeat") -> bool:
        """Whether any of them may have taken effect between a read and its repeat."""
        began = bisect_left(self._starts, repeat.second.end)
        return began > bisect_right(self._ends, repeat.first.start)


class Repeat(NamedTuple):
    """A read, and the next equal one."""

    first: Observation
    second: Observation

    @property
    def changed(self) -> bool:
        return self.first.answer != self.second.answer


@dataclass(eq=False)
class Read:
    name: str
    calls: list[Observation]
    repeats: list[Repeat] = field(default_factory=list)
    # For each answer that changed with no write near: for how long it was seen to stay the same.
    lifetimes: list[float] = field(default_factory=list)
    longest_unchanged: float = 0.0
    # For each argument that every call has: when each of its values was first read.
    values: dict[str, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def study(cls, name: str, calls: list[Observation], writes: Spans) -> "Read":
        read = cls(name, [call for call in calls if call.outcome == "answer"])
        last: dict[str, tuple[Observation, float]] = {}
        for call in read.calls:
            previous, since = last.get(call.key, (None, call.end))
            if previous is not None:
                read.repeats.append(repeat := Repeat(previous, call))
                if not repeat.changed:
                    read.longest_unchanged = max(read.longest_unchanged, call.end - since)
                else:
                    if not writes.within(repeat):
                        read.lifetimes.append(previous.end - since)
                    since = call.end
            last[call.key] = call, since
        for path in read.calls[0].arguments if read.calls else ():
            if all(path in call.arguments for call in read.calls) and not is_result(path):
                read.values[path] = {
                    value: call.end
                    for call in reversed(read.calls)
                    for value in call.arguments[path]
                }
        return read

    @property
    def is_volatile(self) -> bool:
        return bool(self.calls) and self.calls[-1].volatile

    @cached_property
    def is_bare(self) -> bool:
        return not any(call.arguments for call in self.calls)

    @cached_property
    def is_steady(self) -> bool:
        """Whether it was repeated often, and nothing was ever seen to change an answer."""
        return len(self.repeats) >= PLENTY and not any(repeat.changed for repeat in self.repeats)

    def is_named_by(self, path: str) -> bool:
        """Whether this argument alone tells the calls apart, as an id does and a date does not."""
        different = {repr(sorted(call.arguments.items())) for call in self.calls}
        return len(self.values[path]) >= 0.95 * len(different)


@dataclass(eq=False)
class Write:
    name: str
    calls: list[Observation]

    def __post_init__(self) -> None:
        self.successes = [call for call in self.calls if call.outcome == "answer"]
        self.any_ran, self.succeeded = Spans(self.calls), Spans(self.successes)
        # The calls that had each value, by path. Those in results start with `result.`.
        self.fields: dict[str, dict[str, list[Observation]]] = defaultdict(dict)
        for call in self.successes:
            for path, values in fields_of(call).items():
                for value in values:
                    self.fields[path].setdefault(value, []).append(call)
        self._spans: dict[tuple[str, str], Spans] = {}

    def concerns(self, repeat: Repeat) -> bool:
        """Whether a call between the two reads had the value of one of their arguments."""
        arguments = repeat.first.arguments.values()
        return any(self.named(path, values, repeat) for path in self.fields for values in arguments)

    def named(self, path: str, values: list[str], repeat: Repeat) -> bool:
        """Whether a call that had one of these values at this path ran between the two reads."""
        for value in values:
            if calls := self.fields[path].get(value):
                if (path, value) not in self._spans:
                    self._spans[path, value] = Spans(calls)
                if self._spans[path, value].within(repeat):
                    return True
        return False


def fields_of(call: Observation) -> dict[str, list[str]]:
    fields = {path: values for path, values in call.arguments.items() if not is_result(path)}
    return fields | {f"result.{path}": values for path, values in call.result.items()}


def is_result(path: str) -> bool:
    return path.startswith("result.")
