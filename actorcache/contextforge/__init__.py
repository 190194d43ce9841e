"""The plugin for the ContextForge gateway."""

from actorcache.extras import needs

with needs("contextforge"):
    from actorcache.contextforge.plugin import CachedToolResultPlugin

__all__ = ["CachedToolResultPlugin"]
