"""One adapter for each peer, with the peer's defaults but for TTL and capacity.

A library's adapter has `cached(tool)`, an async context manager that gives the cached tool.
None of them runs on trio. A stdio proxy's adapter has `command(upstream, folder)`, its argv.
"""

from collections.abc import Awaitable, Callable
from typing import Any

Tool = Callable[..., Awaitable[Any]]
