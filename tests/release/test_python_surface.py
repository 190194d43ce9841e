"""The Python names and config keys of release 0.1.0. More may be added; none may change."""

import inspect
import pkgutil
from importlib import import_module
from operator import attrgetter

import pytest

from actorcache import BlockingToolCache, Caller, Config, ConfigError, Snapshot, ToolCache
from actorcache.prompt import PrefixStabilityManager

CALL = "*, caller=None, refresh=False, read_only_hint=None"
INVALIDATE = "(self, *, tool=None, arguments=None, tags=None, user=None)"
RESOURCE = "cache=None, max_bytes=1048576"

# A default of `...` stands for any default. None means that only the name is public.
SURFACE = {
    "actorcache": {
        "ToolCache": "(config=None, *, clock=...)",
        "ToolCache.call": f"async (self, tool, arguments, run, {CALL})",
        "ToolCache.lookup": f"async (self, tool, arguments, {CALL}, wait=True)",
        "ToolCache.store": "async (self, ticket, result)",
        "ToolCache.abandon": "async (self, ticket, *, unknown=None)",
        "ToolCache.invalidate": f"async {INVALIDATE}",
        "ToolCache.snapshot": "async (self)",
        "ToolCache.subscribe": "(self)",
        "ToolCache.cached": "(self, function=None, /)",
        "ToolCache.writes": "(self, *, invalidates=None, name=None)",
        "BlockingToolCache": "(config=None, *, clock=...)",
        "BlockingToolCache.call": f"(self, tool, arguments, run, {CALL})",
        "BlockingToolCache.lookup": f"(self, tool, arguments, {CALL}, wait=True)",
        "BlockingToolCache.store": "(self, ticket, result)",
        "BlockingToolCache.abandon": "(self, ticket, *, unknown=None)",
        "BlockingToolCache.invalidate": INVALIDATE,
        "BlockingToolCache.snapshot": "(self)",
        "BlockingToolCache.subscribe": "(self)",
        "BlockingToolCache.cached": "(self, function=None, /)",
        "BlockingToolCache.writes": "(self, *, invalidates=None, name=None)",
        "Caller": "(user=None, tenant=None, server=None)",
        "Config": "()",
        "Config.load": "(path)",
        "ConfigError": None,
        "Hit": "(result, age=0.0, stale=False, refresh=None)",
        "Snapshot": None,
        "Ticket": None,
    },
    "actorcache.config": {
        "Config": "()",
        "ConfigError": None,
        "ReadConfig": "(*, name)",
        "WriteConfig": "(*, name)",
        "parse_duration": "(value)",
    },
    "actorcache.contextforge": {
        "CachedToolResultPlugin": "(config)",
        "CachedToolResultPlugin.tool_pre_invoke": "async (self, payload, context)",
        "CachedToolResultPlugin.tool_post_invoke": "async (self, payload, context)",
    },
    "actorcache.mcp.middleware": {
        "add_cache": "(server, config, *, clock=...)",
        "ServerCache": None,
        "ServerCache.invalidate": f"async {INVALIDATE}",
        "ServerCache.snapshot": "async (self)",
    },
    "actorcache.prometheus": {"Collector": "(cache)", "Collector.collect": "(self)"},
    "actorcache.prompt": {
        "encode_tools": (
            "(tools, provider='anthropic', mode='none', ttl='5m', request=None, canonical=False)"
        ),
        "LossyEncode": "(tool, field, reason)",
        "Drift": "(stable=True, system=False, added=(), removed=(), changed=(), reordered=())",
        "PrefixFingerprint": "(system, tools, combined, wire)",
        "PrefixFingerprint.compute": "(system, tools, catalog=None)",
        "PrefixStabilityManager": "()",
        "PrefixStabilityManager.check": "(self, system, tools)",
        "ToolCatalogCache": "(max_catalogs=8)",
        "ToolCatalogCache.get": "(self, tools)",
        "ToolCatalogCache.invalidate": "(self)",
        "DescriptionCache": "(model_id, prompt_version, dir)",
        "DescriptionCache.key_for": "(self, argv_or_url, server_info, tools)",
        "DescriptionCache.fetch": "async (self, argv_or_url, server_info, tools, synthesize)",
        "Skill": "(name, description, instructions='', resources=..., folder=None)",
        "Skill.load": "(folder)",
        "Skills": "(skills, cache=None, *, max_bytes=1048576)",
        "Skills.load": "(folder, cache=None, *, max_bytes=1048576)",
        "Skills.__getitem__": "(self, name, /)",
        "Skills.list_skills": "async (self)",
        "Skills.activate_skill": "async (self, name)",
        "Skills.read_skill_resource": "async (self, skill, path, *, caller=None)",
        "Skills.read": "async (self, skill, path, *, caller=None)",
        "Skills.register": "(self, server, *, caller=...)",
        "SkillError": None,
        "SkillResource": None,
        "SkillResource.read": "async (self, caller=None)",
        "MemoryResource": "(content)",
        "MemoryResource.read": "async (self, caller=None)",
        "FileResource": f"(folder, path, *, {RESOURCE})",
        "FileResource.read": "async (self, caller=None)",
        "HttpResource": f"(url, *, headers=None, {RESOURCE})",
        "HttpResource.read": "async (self, caller=None)",
        "McpResource": f"(client, uri, *, {RESOURCE})",
        "McpResource.read": "async (self, caller=None)",
        "Text": "(text)",
        "Text.as_text": "(self)",
        "Text.is_binary": None,
        "Text.size_bytes": None,
        "Binary": "(mime_type, data)",
        "Binary.as_text": "(self)",
        "Binary.is_binary": None,
        "Binary.size_bytes": None,
    },
}

# Each key has its default, then a value as a user writes it and what that means, if they differ.
TOP_LEVEL_KEYS = {
    "cacheable_tools": ((), [], ()),
    "writing_tools": ((), [], ()),
    "read_only": (False, True),
    "unlisted_tools": (None, "flush"),
    "tool_names": (None, ["a"], ("a",)),
    "ttl": (300, "5 min", 300),
    "max_entries": (10_000, 0),
    "max_bytes": (256 * 2**20, "256 MB", 256_000_000),
    "eviction": ("lru", "adaptive"),
    "storage": (None, "cache.db"),
    "storage_namespace": ("", "shop"),
    "verify": (0, 0.01),
    "ticket_timeout": (60, "90s", 90),
    "user_meta_keys": ((), ["a"], ("a",)),
    "ignore_headers": ((), ["a"], ("a",)),
    "ignore_meta_keys": ((), ["a"], ("a",)),
    "key_fields.default": (
        ("tool_name", "arguments"),
        ("tool_name", "arguments.a", "user", "tenant", "server"),
    ),
    "key_fields.ignore_fields": ((), ["a.b"], ("a.b",)),
    "cache_behavior.include_user_context": (True, False),
    "cache_behavior.include_server_context": (True, False),
    "cache_behavior.hash_large_values": (True, False),
    "cache_behavior.hash_threshold_bytes": (1024, "1MiB", 2**20),
    "metrics.enabled": (True, False),
    "metrics.include_tool_stats": (True, False),
    "metrics.log_cache_operations": (False, True),
    "metrics.interval": (1, "500ms", 0.5),
}
READ_KEYS = {
    "cache_key_fields": (None, ["headers.Accept"], ("headers.Accept",)),
    "ttl_seconds": (None, 0),
    "when": ({}, {"method": "GET|HEAD"}),
    "tags": ((), ("graph", "user:{id}", "user:{result.owner.id}", "file:{source|path}")),
    "verify": (None, 1),
    "scope": ("user", "shared"),
    "stale_while_revalidate": (0, "1h", 3600),
    "stale_if_error": (0, "1d", 86400),
}
WRITE_KEYS = {"invalidates": (None, ("graph", "user:{id}", "user:*", "tool:search_*"))}

FIGURES = {
    *("hits", "misses", "joined", "bypasses", "calls", "bypass_reasons", "not_stored"),
    *("stale_hits", "verified", "mismatches", "stores", "evictions", "expirations"),
    *("invalidations", "entries", "bytes", "hit_ratio", "seconds_saved"),
}


@pytest.mark.parametrize("module", SURFACE)
def test_a_module_still_exports_its_names(module):
    names = {name.partition(".")[0] for name in SURFACE[module]}
    assert names <= set(import_module(module).__all__)


@pytest.mark.parametrize("name", [f"{m}:{name}" for m in SURFACE for name in SURFACE[m]])
def test_a_call_written_for_the_release_means_the_same(name):
    found = pkgutil.resolve_name(name)
    module, _, attribute = name.partition(":")
    if (pinned := SURFACE[module][attribute]) is None:
        return
    assert inspect.iscoroutinefunction(found) == pinned.startswith("async")
    then = inspect.signature(eval(f"lambda {pinned.removeprefix('async ')[1:-1]}: None"))
    now = list(inspect.signature(found).parameters.values())
    kept = set()
    for position, old in enumerate(then.parameters.values()):
        if old.kind is old.KEYWORD_ONLY:
            new = next((p for p in now if p.name == old.name), None)
        else:
            new = now[position] if position < len(now) else None
        assert new is not None, f"{old} is gone"
        assert new.kind in (old.kind, old.POSITIONAL_OR_KEYWORD), f"{old} is now {new.kind.name}"
        assert new.name == old.name or old.kind is old.POSITIONAL_ONLY
        if old.default is ...:
            assert new.default is not new.empty, f"{old.name} is now required"
        elif old.default is not old.empty:
            assert new.default == old.default, f"{old.name} has another default"
        kept.add(new.name)
    for new in now:
        optional = new.default is not new.empty or new.kind in (new.VAR_POSITIONAL, new.VAR_KEYWORD)
        assert optional or new.name in kept, f"{new.name} is new and required"


@pytest.mark.parametrize("kind", [ToolCache, BlockingToolCache])
def test_the_decorator_takes_the_options_of_a_read(kind):
    def plain(): ...
    async def awaited(): ...

    options = {key: row[1] for key, row in READ_KEYS.items() if key != "ttl_seconds"}
    decorate = kind().cached(name="read", ttl="1h", caller=Caller, **options)
    assert callable(decorate(awaited if kind is ToolCache else plain))


@pytest.mark.parametrize("key", TOP_LEVEL_KEYS)
def test_a_top_level_key_keeps_its_default_and_its_values(key):
    default, written, meant = (*TOP_LEVEL_KEYS[key], TOP_LEVEL_KEYS[key][1])[:3]
    section, _, inner = key.partition(".")
    assert attrgetter(key)(Config()) == default
    assert attrgetter(key)(Config(**{section: {inner: written} if inner else written})) == meant


@pytest.mark.parametrize(
    ("section", "key", "row"),
    [("cacheable_tools", *item) for item in READ_KEYS.items()]
    + [("writing_tools", *item) for item in WRITE_KEYS.items()],
)
def test_a_key_of_a_rule_keeps_its_default_and_its_values(section, key, row):
    bare, full = getattr(Config(**{section: ["a", {"name": "b", key: row[1]}]}), section)
    assert (bare.name, getattr(bare, key)) == ("a", row[0])
    assert (full.name, getattr(full, key)) == ("b", row[-1])


def test_the_other_spellings_of_a_config_mean_the_same():
    rule = {"name": "search", "cache_key_fields": ["query"]}
    short = {"cacheable_tools": ["search"], "key_fields": {"search": ["query"]}}
    plugin = {"kind": "actorcache", "conditions": [{"tool_names": ["search"]}], "config": short}
    assert Config(plugins=[plugin]) == Config(cacheable_tools=[rule], tool_names=["search"])
    assert Config(cacheable_tools=[{"name": "a", "ttl": 7}]).cacheable_tools[0].ttl_seconds == 7
    assert Config(unlisted_tools="ignore").unlisted_tools == "ignore"


def test_a_wrong_config_raises_a_config_error_which_is_a_value_error():
    with pytest.raises(ConfigError) as raised:
        Config(no_such_key=1)
    assert isinstance(raised.value, ValueError)


async def test_a_snapshot_has_every_figure_in_total_and_for_each_tool():
    async with ToolCache(Config(cacheable_tools=["read"])) as cache:
        await cache.store(await cache.lookup("read", {}), "answer")
        snapshot = await cache.snapshot()
    assert isinstance(snapshot, Snapshot)
    for figures in snapshot, snapshot.tools["read"]:
        assert {name for name in FIGURES if not hasattr(figures, name)} == set()


def test_the_prefix_manager_has_its_counts():
    manager = PrefixStabilityManager()
    assert (manager.checks, manager.changes, manager.stability_ratio) == (0, 0, 1)
