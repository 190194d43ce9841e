"""No proxy: the client speaks to the server."""

from pathlib import Path


def command(upstream: list[str], folder: Path) -> list[str]:
    return upstream
