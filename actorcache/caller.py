"""Who makes a call."""

from collections.abc import Mapping

from msgspec import Struct


class Caller(Struct, frozen=True):
    """Answers are kept apart by each of these fields, unless the config says otherwise."""

    user: str | None = None
    tenant: str | None = None
    server: str | None = None


class Origin(Caller, frozen=True):
    """A caller as a front end knows it."""

    credentials: bytes = b""  # Kept apart like the user.
    variant: bytes = b""  # Always kept apart: the protocol's revision, for one.
    headers: Mapping[str, str] | None = None  # The request's own, with names in lower case.
    tags: tuple[int, ...] = ()  # For its entries, beside those that the rule gives them.
