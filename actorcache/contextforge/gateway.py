"""What the gateway's payloads say of a call: its tool, its caller, and how it ended."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from cpex.framework import GlobalContext  # type: ignore[import-untyped]

from actorcache.caller import Origin
from actorcache.config import Config
from actorcache.mcp.http.callers import IGNORED_HEADERS
from actorcache.rules.fields import ABSENT, reach
from actorcache.rules.keys import encode

# The gateway's own words for a call that got no result from its tool.
_NO_RESULT = ("Tool invocation timed out", "Tool invocation failed", "MCP server error")


def describe(context: GlobalContext) -> tuple[bool | None, str | None]:
    """The tool's `readOnlyHint`, and the name that its own server gives it."""
    hint = reach(context.metadata, "tool.annotations.readOnlyHint")
    name = reach(context.metadata, "tool.original_name")
    return hint if isinstance(hint, bool) else None, name if isinstance(name, str) else None


def user(context: GlobalContext) -> str | None:
    if context.user_context is not None:
        return str(context.user_context.user_id)
    who = context.user
    if isinstance(who, Mapping):
        who = who.get("email") or who.get("id") or who.get("sub") or sorted(who.items())
    return None if who is None else str(who)


def origin(context: GlobalContext, headers: Mapping[str, str], config: Config) -> Origin:
    """`headers` are those that go to the tool, so any of them may be a credential."""
    headers = {name.lower(): value for name, value in headers.items()}
    ignored = IGNORED_HEADERS.union(name.lower() for name in config.ignore_headers)
    credentials = {name: value for name, value in headers.items() if name not in ignored}
    # A tool that is registered anew, or whose schema changes, starts with no answers.
    tool = [reach(context.metadata, f"tool.{part}") for part in ("id", "input_schema")]
    return Origin(
        user(context),
        context.tenant_id,
        context.server_id,
        credentials=_digest(credentials),
        variant=_digest([None if part is ABSENT else part for part in tool]),
        headers=headers,
    )


def plain(value: Any) -> Any:
    """The gateway wraps the top level of arguments and results in copy-on-write containers."""
    if isinstance(value, dict):
        return dict(value)
    return list(value) if isinstance(value, list) else value


def is_unanswered(result: Any) -> bool:
    """Whether the gateway made this error itself, so that the tool may still be running."""
    match result:
        case {"isError": True, "content": [{"text": str(text)}]}:
            return text.startswith(_NO_RESULT)
    return False


def is_refusal(result: Any) -> bool:
    return reach(result, "structuredContent.status_code") in (401, 403)


def _digest(value: Any) -> bytes:
    return sha256(encode((value,))).digest()
