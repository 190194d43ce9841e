"""Log events, to standard error, without touching the host's logging setup."""

import sys
from contextlib import suppress
from typing import Any


def log(level: str, event: str, **fields: Any) -> None:
    """Never pass arguments or results. Values are written as their repr, so they stay text."""
    # Importing structlog takes longer than the rest of a proxy's start, and most never log.
    import structlog

    logger = structlog.wrap_logger(
        structlog.PrintLogger(sys.stderr),
        processors=[structlog.processors.add_log_level, _render],
        wrapper_class=structlog.BoundLogger,
        context_class=dict,
    )
    with suppress(OSError, ValueError):  # A closed stderr must not fail a call.
        getattr(logger, level)(event, **fields)


def _render(_logger: Any, _method: str, fields: Any) -> str:
    head = f"actorcache {fields.pop('level')}: {fields.pop('event')}"
    return " ".join([head, *(f"{name}={value!r}" for name, value in fields.items())])
