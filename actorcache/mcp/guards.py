"""How `--auto` caches a tool of which it knows nothing but its read-only mark.

1. A repeat is a poll: what this conversation was already given goes to the tool.
2. Lifetimes are earned: no answer is served older than the tool's answers have been seen to last.
3. An argument that is the absolute path of a file or folder is checked. The tool's rule does that.
"""

from contextlib import suppress

from anyio import to_thread
from msgspec.structs import replace

from actorcache.engine import Answered, Call, CallEvent, Engine, Hit
from actorcache.mcp import wire
from actorcache.mcp.recent import Recent
from actorcache.rules.results import essence
from actorcache.storage.formats import digest
from actorcache.storage.usage import Usage

PATIENCE = 0.5  # Seconds that a call waits to learn how long its tool's answers last.


class Guards:
    """It serves one conversation, so whatever it has seen answered, that agent has been given."""

    def __init__(self, engine: Engine, usage: Usage) -> None:
        self._engine, self._usage, config = engine, usage, engine.config
        self._realm = digest(config.storage, config.storage_namespace, *engine.place.upstream)
        self._given: Recent[bytes, None] = Recent()
        engine.listeners.append(self._heard)

    async def guard(self, call: Call) -> Call:
        """The same call, limited to the answers that it may be served."""
        if call.key in self._given:
            return replace(call, refresh=True)
        asked, lasted = self._usage.submit(self._usage.lasted, self._tool(call)), None
        with suppress(TimeoutError):
            lasted = await to_thread.run_sync(asked.result, PATIENCE, abandon_on_cancel=True)
        return replace(call, max_age=lasted or -1.0)  # With no evidence, no answer is young enough.

    def mark(self, hit: Hit) -> Hit:
        """Tell the model that this answer is from the cache, and how to get past it."""
        if not self._engine.config.mark_hits:
            return hit
        age = f"{hit.age:.0f} s" if hit.age < 120 else f"{hit.age / 60:.0f} min"
        text = f"[actorcache: this answer is {age} old. Ask again for a fresh one.]"
        return replace(hit, result=wire.with_text(hit.result, text))

    def _heard(self, event: CallEvent) -> None:
        call, ending, usage = event.call, event.ending, self._usage
        if call.rule.may_write and not event.key:
            usage.submit(usage.wrote, self._realm)
        elif call.rule.is_guarded and call.key:
            self._given[call.key] = None
            # With a reason, the answer failed or overlapped a change, and so shows nothing.
            if isinstance(ending, Answered) and not event.reason:
                where = self._realm, self._tool(call), digest(event.key)
                span = (now := usage.clock()) - event.duration, now
                answer = digest(essence(ending.result))
                usage.submit(usage.saw, where, answer, span, call.rule.terms.ttl)

    def _tool(self, call: Call) -> str:
        return digest(self._realm, self._engine.place.partition, call.rule.tool)
