"""`kind: plugins.cached_tool_result.cache.CachedToolResultPlugin`"""

from actorcache.contextforge import CachedToolResultPlugin

__all__ = ["CachedToolResultPlugin"]
