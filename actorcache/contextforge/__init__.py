"""The plugin for the ContextForge gateway."""

from importlib.util import find_spec

if find_spec("cpex") is None:
    raise ModuleNotFoundError(
        "the ContextForge plugin needs cpex: install actorcache with its 'contextforge' extra",
        name="cpex",
    )

from actorcache.contextforge.plugin import CachedToolResultPlugin

__all__ = ["CachedToolResultPlugin"]
