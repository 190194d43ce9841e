"""Finds this cache's settings in a ContextForge plugin file."""

from collections.abc import Collection, Mapping
from typing import Any

from actorcache.config.errors import ConfigError, Location, closest, show, suggest

_PLUGIN_KEYS = ("name", "kind", "description", "author", "version", "hooks", "mode", "priority")
_TOOL_CONDITIONS = ("tool_names", "tools")
_GATEWAY_CONDITIONS = (
    "server_ids",
    "tenant_ids",
    "prompts",
    "resources",
    "agents",
    "user_patterns",
    "content_types",
)


def extract(
    document: Mapping[str, Any], settings: Collection[str]
) -> tuple[dict[str, Any], Location]:
    """Our plugin's `config` block, with its conditions as `tool_names`, and where the block is.

    The other keys are the gateway's to check, unless they look like misplaced `settings`.
    """
    index, plugin = _pick(document["plugins"])
    here: Location = ("plugins", index)
    for location, mapping in (((), document), (here, plugin)):
        for key in mapping:
            if key in settings:
                raise ConfigError(
                    f"{key!r} has no effect here; move it under the plugin's 'config'",
                    (*location, key),
                )
    if missing := {"config", "conditions"} - plugin.keys():
        for key in plugin.keys() - {"config", "conditions", *_PLUGIN_KEYS}:
            if meant := closest(key, missing, cutoff=0.8):
                raise ConfigError(f"unknown key {show(key)}; did you mean {meant!r}?", (*here, key))

    block = plugin.get("config") or {}
    if not isinstance(block, Mapping):
        raise ConfigError(
            f"config: {show(block)} is not a mapping; write 'key: value' lines", (*here, "config")
        )
    block = dict(block)
    names = _tool_names(plugin.get("conditions"), (*here, "conditions"))
    if names is not None:
        if block.get("tool_names") is not None:
            raise ConfigError(
                "'tool_names' is in both 'conditions' and 'config'; keep one",
                (*here, "config", "tool_names"),
            )
        block["tool_names"] = names
    return block, (*here, "config")


def _pick(plugins: object) -> tuple[int, Mapping[str, Any]]:
    ours = [
        (index, plugin)
        for index, plugin in enumerate(_items(plugins, ("plugins",)))
        if isinstance(plugin, Mapping) and _is_ours(plugin)
    ]
    if not ours:
        raise ConfigError(
            "no plugin here is this cache; add one of the kind "
            "'plugins.cached_tool_result.cache.CachedToolResultPlugin'",
            ("plugins",),
        )
    enabled = [each for each in ours if each[1].get("mode") != "disabled"] or ours
    if len(enabled) > 1:
        raise ConfigError(
            "a second plugin is this cache too; keep one, or give the other 'mode: disabled'",
            ("plugins", enabled[1][0]),
        )
    return enabled[0]


def _is_ours(plugin: Mapping[str, Any]) -> bool:
    label = plugin.get("kind") or plugin.get("name")
    return isinstance(label, str) and any(
        word in label.lower().replace("_", "") for word in ("cachedtoolresult", "actorcache")
    )


def _tool_names(conditions: object, here: Location) -> list[Any] | None:
    known = _TOOL_CONDITIONS + _GATEWAY_CONDITIONS
    groups = []
    for index, condition in enumerate(_items(conditions, here)):
        if not isinstance(condition, Mapping):
            raise ConfigError(
                f"{show(condition)} is not a condition; write '- tool_names: [...]'", (*here, index)
            )
        for key in condition:
            if key not in known:
                raise ConfigError(
                    f"unknown key {show(key)}; {suggest(key, known)}", (*here, index, key)
                )
        groups.append(
            [
                name
                for key in _TOOL_CONDITIONS
                for name in _items(condition.get(key), (*here, index, key))
            ]
        )
    # Conditions are alternatives, so one that names no tool admits them all.
    return [name for group in groups for name in group] if groups and all(groups) else None


def _items(value: object, here: Location) -> Collection[Any]:
    if value is None:
        return ()
    if not isinstance(value, list | tuple | set | frozenset):
        raise ConfigError(
            f"{here[-1]}: {show(value)} is not a list; write [a, b], or '- ' before each item", here
        )
    return value
