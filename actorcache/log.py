"""Log events, through structlog, into the standard logger `actorcache`."""

import logging
import sys
from contextlib import suppress
from typing import Any

_logger = logging.getLogger("actorcache")


def log(level: str, event: str, **fields: Any) -> None:
    """Never pass arguments or results. Values are written as their repr, so they stay text.

    A record's `actorcache` attribute has the event and the fields, for handlers that want data.
    Where the host has set up no handler, the line goes to standard error.
    """
    # Importing structlog takes longer than the rest of a proxy's start, and most never log.
    import structlog

    routed = _logger.hasHandlers()
    logger = structlog.wrap_logger(
        _logger if routed else structlog.PrintLogger(sys.stderr),
        processors=[_as_record if routed else _as_line],
        wrapper_class=structlog.BoundLogger,
        context_class=dict,
    )
    with suppress(Exception):  # A closed stderr or a faulty handler must not fail a call.
        getattr(logger, level)(event, **fields)


def let_info_pass() -> None:
    """For a config that asks for it. A level that the host has given this logger stands."""
    if _logger.level == logging.NOTSET:
        _logger.setLevel(logging.INFO)


def _as_record(_logger: Any, _level: str, fields: Any) -> dict[str, Any]:
    return {"msg": _text(**fields), "extra": {"actorcache": fields}}


def _as_line(_logger: Any, level: str, fields: Any) -> str:
    return f"actorcache {level}: {_text(**fields)}"


def _text(event: str, **fields: Any) -> str:
    return " ".join([event, *(f"{name}={value!r}" for name, value in fields.items())])
