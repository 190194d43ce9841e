name: CachedToolResult
kind: plugins.cached_tool_result.cache.CachedToolResultPlugin
description: Cache tool results, drop them on writes, and answer from them when a tool fails
author: actorcache
version: 0.1.0
tags: [cache]
available_hooks: [tool_pre_invoke, tool_post_invoke]
default_config:
  cacheable_tools: []
  ttl: 300
