"""What a log shows of the files that each read depends on."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from actorcache.advice.observations import Observation


class Files(NamedTuple):
    checked: list[str]  # The keys of `Observation.states` that every answer has.
    unchecked: list[str]  # Arguments that look like paths, in a log that has no states.
    explained: int  # How often an answer changed together with its files.

    @classmethod
    def study(cls, calls: Sequence[Observation]) -> "Files":
        answered = [call for call in calls if call.outcome == "answer"]
        first = answered[0] if answered else calls[0]
        checked = [n for n in first.states or () if all(n in (c.states or ()) for c in answered)]
        unchecked = [
            name
            for name in first.arguments
            if any(call.states is None for call in answered)
            and all(call.arguments.get(name, [""])[0].startswith("/") for call in answered)
        ]
        last: dict[str, Observation] = {}
        explained = 0
        for call in answered if checked else ():
            before, last[call.key] = last.get(call.key, call), call
            explained += before.answer != call.answer and before.states != call.states
        return cls(checked, unchecked, explained)

    def apply(self, call: Observation) -> Observation:
        """The call as the cache would see it, with the state of its files in its key."""
        states = call.states or {}
        return replace(call, key=call.key + "".join(states.get(n, "") for n in self.checked))
