"""From the gateway's view of a plugin to this cache's config."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from cpex.framework import PluginConfig  # type: ignore[import-untyped]
from cpex.framework.settings import settings  # type: ignore[import-untyped]
from jinja2.sandbox import SandboxedEnvironment

from actorcache.config import Config


def read(plugin: PluginConfig) -> Config:
    """Raises ConfigError if the plugin's `config` block is wrong."""
    conditions = _conditions(settings.config_file, plugin.name) if plugin.conditions else None
    ours = {"kind": "actorcache", "conditions": conditions, "config": plugin.config}
    return Config(plugins=[ours])


@cache
def _conditions(path: str, name: str) -> Any:
    """The gateway's parser drops `tool_names`, so the file is read again, as the gateway does."""
    try:
        text = Path(path).read_text(encoding="utf-8")
    except OSError:  # This host configures its plugins in some other way.
        return None
    text = SandboxedEnvironment(autoescape=True).from_string(text).render(env=os.environ)
    plugins = (yaml.safe_load(text) or {}).get("plugins") or ()
    return next((each.get("conditions") for each in plugins if each.get("name") == name), None)
