"""Which prefetch rules a log supports: after one read, another whose arguments come from it."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple, TypeAlias

from actorcache.advice.evidence import ENOUGH, fields_of
from actorcache.advice.observations import Observation
from actorcache.config import Config

LOOK_BACK = 20  # The earlier reads of a caller in which a read's arguments are looked for.
CANDIDATES = 100
LEAST_USED = 1 / 3  # Of the reads that a rule adds, the share that must turn into hits.
MOST_READS = 1.45  # With all rules, the upstream may get this many times the reads of no cache.
_DEFAULTS = Config()

Key: TypeAlias = tuple[str, tuple[tuple[str, str], ...]]  # A tool, and its arguments' digests.


class Guess(NamedTuple):
    after: str
    tool: str
    fields: tuple[tuple[str, str], ...]  # Each argument, and the field that it is taken from.

    def keys(self, known: dict[str, list[str]]) -> Iterator[Key]:
        names = [name for name, _ in self.fields]
        for values in product(*(known.get(field, ()) for _, field in self.fields)):
            yield self.tool, tuple(zip(names, values, strict=True))

    def as_config(self) -> dict[str, object]:
        return {"tool": self.tool, "arguments": {name: f"{{{f}}}" for name, f in self.fields}}


class Outlook(NamedTuple):
    """What a log's calls would give under some rules."""

    reads: int
    hits: int
    made: Counter[Guess]
    used: Counter[Guess]

    @property
    def upstream_reads(self) -> int:
        return self.reads - self.hits + self.made.total()


class _Step(NamedTuple):
    call: Observation
    key: Key | None  # None if its arguments are not all plain values.
    known: dict[str, list[str]]  # What a rule can take from it, by field.


def learn(
    calls: Sequence[Observation], reads: Collection[str], storable: Collection[str]
) -> tuple[Outlook, Outlook]:
    """The outlook with no rules, and with the best. `storable` are the reads that may be kept."""
    steps = [_Step(call, _key(call), _known(call)) for call in calls]
    best = plain = _simulate(steps, [], reads, storable)
    chosen: list[Guess] = []

    def worth(guess: Guess) -> float:
        alone = _simulate(steps, [guess], reads, storable)
        gain = alone.hits - plain.hits
        return gain * gain / max(alone.made.total(), 1)

    for guess in sorted(_candidates(steps, reads, storable), key=worth, reverse=True):
        outlook = _simulate(steps, [*chosen, guess], reads, storable)
        gain, cost = outlook.hits - best.hits, outlook.made.total() - best.made.total()
        affordable = outlook.upstream_reads <= MOST_READS * outlook.reads
        if gain >= max(ENOUGH, LEAST_USED * cost) and affordable:
            chosen, best = [*chosen, guess], outlook
    return plain, best


def _typed(call: Observation, field: str, digest: str) -> str:
    """42 and "42" have one digest, but a prefetch of the one does not answer the other."""
    return f"{digest}#" if field in call.typed else digest


def _key(call: Observation) -> Key | None:
    if not call.flat or any("." in name or len(v) > 1 for name, v in call.arguments.items()):
        return None
    arguments = ((name, _typed(call, name, values[0])) for name, values in call.arguments.items())
    return call.tool, tuple(sorted(arguments))


def _known(call: Observation) -> dict[str, list[str]]:
    fields = fields_of(call) | ({"result": call.whole} if call.whole else {})
    return {field: [_typed(call, field, v) for v in values] for field, values in fields.items()}


def _candidates(
    steps: list[_Step], reads: Collection[str], storable: Collection[str]
) -> list[Guess]:
    support: Counter[Guess] = Counter()
    earlier: dict[str, deque[_Step]] = defaultdict(lambda: deque(maxlen=LOOK_BACK))
    for step in steps:
        call, before = step.call, earlier[step.call.caller]
        if call.tool not in reads:
            before.clear()
        elif call.outcome == "answer":
            if step.key is not None and call.tool in storable:
                found = (guess for cause in before for guess in _explain(step.key, cause))
                support.update([*dict.fromkeys(found)])
            before.append(step)
    return [guess for guess, count in support.most_common(CANDIDATES) if count >= ENOUGH]


def _explain(key: Key, cause: _Step) -> Iterator[Guess]:
    """The rules by which an earlier read would have led to this one."""
    tool, arguments = key
    choices = [
        [(name, field) for field, values in cause.known.items() if value in values]
        for name, value in arguments
    ]
    for fields in islice(product(*choices), 8) if key != cause.key else ():
        yield Guess(cause.call.tool, tool, fields)


def _simulate(
    steps: list[_Step], guesses: list[Guess], reads: Collection[str], storable: Collection[str]
) -> Outlook:
    """A write empties its own caller's cache here, and each prefetch ends before the next call."""
    count, hits, made, used = 0, 0, Counter[Guess](), Counter[Guess]()
    caches: dict[str, dict[Key | str, tuple[float, Guess | None]]] = defaultdict(dict)
    after = defaultdict(list)
    for guess in guesses:
        after[guess.after].append(guess)
    for call, key, known in steps:
        cache, now = caches[call.caller], call.end
        if call.tool not in reads:
            cache.clear()
            continue
        count += 1
        if call.outcome != "answer":
            continue
        ends, cause = cache.get(key or call.key, (0.0, None))
        if call.start < ends:
            hits += 1
            used.update([cause] if cause else [])
        if call.tool in storable:
            cache[key or call.key] = ends if call.start < ends else now + _DEFAULTS.ttl, None
        ahead = ((guess, k) for guess in after[call.tool] for k in guess.keys(known))
        for guess, next_key in islice(ahead, _DEFAULTS.max_prefetches):
            if now >= cache.get(next_key, (0.0, None))[0]:
                cache[next_key] = now + _DEFAULTS.ttl, guess
                made[guess] += 1
    return Outlook(count, hits, made, used)
