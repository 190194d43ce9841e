"""The two hooks. The gateway runs the tool whatever they find, so they never wait for a flight."""

from hashlib import sha256
from typing import Any

from cpex.framework import (  # type: ignore[import-untyped]
    Plugin,
    PluginConfig,
    PluginContext,
    ToolPostInvokePayload,
    ToolPostInvokeResult,
    ToolPreInvokePayload,
    ToolPreInvokeResult,
)

from actorcache.actors.messages import Lookup
from actorcache.contextforge import gateway, settings
from actorcache.contextforge.shared import Call, Shared, cache_for, with_both_names
from actorcache.core.ticket import Join, Ticket
from actorcache.engine import Engine, Hit
from actorcache.log import log
from actorcache.rules import results
from actorcache.rules.results import Outcome

_TOKEN = "cache_ticket"
_RESULT = "cached_result"


class CachedToolResultPlugin(Plugin):  # type: ignore[misc]
    """Looks each call up before its tool runs, and stores or invalidates after."""

    def __init__(self, config: PluginConfig) -> None:
        super().__init__(config)
        self._settings = settings.read(config)
        self._fingerprint = self._settings.model_dump_json()

    async def tool_pre_invoke(
        self, payload: ToolPreInvokePayload, context: PluginContext
    ) -> ToolPreInvokeResult:
        """Report `cache_hit` and `key`, and leave a hit in the context as `cached_result`."""
        try:
            return ToolPreInvokeResult(metadata=await self._before(payload, context))
        except Exception as error:  # In every mode, the gateway would fail the call.
            log("error", "the pre hook failed", tool=payload.name, error=type(error).__name__)
            return ToolPreInvokeResult()

    async def tool_post_invoke(
        self, payload: ToolPostInvokePayload, context: PluginContext
    ) -> ToolPostInvokeResult:
        """Report `cache_stored`, and replace an error where `stale_if_error` allows that."""
        try:
            return await self._after(payload, context)
        except Exception as error:
            log("error", "the post hook failed", tool=payload.name, error=type(error).__name__)
            return ToolPostInvokeResult()

    async def _before(
        self, payload: ToolPreInvokePayload, context: PluginContext
    ) -> dict[str, Any]:
        shared = cache_for(self._settings, self._fingerprint)
        engine, thread = shared.engine, shared.thread
        context.state.pop(_RESULT, None)  # A retry may come with the same context.
        context.state[_TOKEN] = None
        hint, original = gateway.describe(context.global_context)
        rule = engine.rules[payload.name, hint, original]
        arguments = dict(payload.args or {})
        headers = payload.headers.root if payload.headers is not None else {}
        caller = gateway.origin(context.global_context, headers, self._settings)
        key = rule.key(arguments, caller)

        def new_ticket() -> Ticket:
            ticket = rule.ticket(arguments, caller, key)
            ticket.join = Join.RUN
            if ticket.key and original is not None:
                ticket.tags = with_both_names(ticket.tags, payload.name, original)
            return ticket

        entry = thread.fresh(key)
        found = await thread.aask(new_ticket()) if entry is None else engine.hit(entry)
        if isinstance(found, Hit):
            context.state[_RESULT] = found.result
            if (ticket := found.refresh) is None:
                thread.submit(_watch(engine, ticket := new_ticket()))
        else:
            ticket = found
        if ticket.key or ticket.drop:
            context.state[_TOKEN] = shared.keep(_call(payload.name, context), ticket)
        if not ticket.key:
            return {}
        context.state["cache_hit"] = hit = isinstance(found, Hit)
        return {"cache_hit": hit, "key": _shown(ticket)}

    async def _after(
        self, payload: ToolPostInvokePayload, context: PluginContext
    ) -> ToolPostInvokeResult:
        shared = cache_for(self._settings, self._fingerprint)
        if context.state.get(_TOKEN, "") is None:
            return ToolPostInvokeResult()
        ticket = shared.take(context.state.get(_TOKEN, ""))
        if ticket is None and (ticket := await _lost(shared, payload.name, context)) is None:
            return ToolPostInvokeResult()
        result, cached = gateway.plain(payload.result), context.state.get(_RESULT)
        stale = await shared.thread.acall(_settle(shared.engine, ticket, result, cached))
        if not ticket.key:
            return ToolPostInvokeResult()
        metadata = {"cache_stored": ticket.stored, "key": _shown(ticket)}
        if stale is None:
            return ToolPostInvokeResult(metadata=metadata)
        return ToolPostInvokeResult(
            modified_payload=ToolPostInvokePayload(name=payload.name, result=stale.result),
            metadata={**metadata, "cache_stale": True, "age": stale.age},
        )


async def _watch(engine: Engine, ticket: Ticket) -> None:
    """The tool runs after a hit too. This ticket lets a changed result replace the entry."""
    ticket.refresh = ticket.advertised = True  # So it counts as a miss only if it is stored.
    ticket.issuer, ticket.wake = engine.owner.state, lambda: None  # `ask` would log a miss.
    engine.owner.send(Lookup(ticket))


async def _lost(shared: Shared, tool: str, context: PluginContext) -> Ticket | None:
    """The ticket of a write whose context a rebuild has emptied. A read just goes unstored."""
    ticket = None if _TOKEN in context.state else shared.recover(_call(tool, context))
    if ticket is None:
        # With no arguments to fill its tags, a write covers the most that it could.
        rule = shared.engine.rules[tool, *gateway.describe(context.global_context)]
        ticket = rule.ticket({}, None, b"")
        if ticket.drop:
            await shared.thread.aask(ticket)
    return ticket if ticket.drop else None


async def _settle(engine: Engine, ticket: Ticket, result: Any, cached: Any) -> Hit | None:
    """Runs on the engine's thread, to its end even if the hook is cancelled."""
    if ticket.drop and gateway.is_unanswered(result):
        return await engine.abandon(ticket, unknown=True)
    if ticket.key and results.outcome(result) is Outcome.FAILURE:
        refused = gateway.is_refusal(result)
        engine.reject(ticket, Outcome.FAILURE.value, supersedes=refused)
        return None if refused else await engine.fallback(ticket)
    if ticket.advertised and result == cached:
        # A host that skipped the tool hands the hit back, which must not prolong its life.
        engine.withdraw(ticket)
        return None
    await engine.store(ticket, result)
    await engine.owner.drained()
    return None


def _call(tool: str, context: PluginContext) -> Call:
    return context.global_context.request_id, tool, gateway.user(context.global_context)


def _shown(ticket: Ticket) -> str:
    return sha256(ticket.key).hexdigest()
