import json
from copy import deepcopy
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.types import Tool

from actorcache.prompt import PrefixFingerprint, PrefixStabilityManager, ToolCatalogCache

values = st.recursive(
    st.sampled_from([None, 1, 1.0, True, "1", 0, 0.0, -0.0, 2**70, "\ud800", float("inf")]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)
FIELDS = ["description", "inputSchema", "strict", "defer_loading"]
tools = st.fixed_dictionaries(
    {"name": st.sampled_from("xy")}, optional=dict.fromkeys(FIELDS, values)
)
catalogs = st.lists(tools, max_size=3)


def tool(name, **schema):
    return {"name": name, "inputSchema": {"type": "object", **schema}}


@given(st.lists(catalogs, max_size=5), st.text(max_size=2))
def test_cached_and_uncached_fingerprints_agree(turns, system):
    cache = ToolCatalogCache(2)
    for turn in turns * 2:
        assert PrefixFingerprint.compute(system, turn, cache) == PrefixFingerprint.compute(
            system, turn
        )
    assert len(cache) <= 2


@given(tools, st.sampled_from(FIELDS), values)
def test_any_change_in_place_to_a_wire_field_is_seen(one, field, value):
    cache, before = ToolCatalogCache(), deepcopy(one)
    old = PrefixFingerprint.compute("", [one], cache)
    one[field] = value
    new = PrefixFingerprint.compute("", [one], cache)
    assert (new.wire == old.wire) == (json.dumps(one) == json.dumps(before))
    same = json.dumps(one, sort_keys=True) == json.dumps(before, sort_keys=True)
    assert (new.tools == old.tools) == (new.combined == old.combined) == same


def test_only_the_wire_digest_sees_order():
    a, b = tool("a"), tool("b")
    first, second = (PrefixFingerprint.compute("hi", order) for order in ([a, b], [b, a]))
    assert (first.combined == second.combined, first.wire == second.wire) == (True, False)
    assert first.system == sha256(b"hi").hexdigest()
    assert (
        PrefixFingerprint.compute("hi", iter([Tool(**a), Tool(**b)]), ToolCatalogCache()) == first
    )
    assert PrefixFingerprint.compute(["hi"], []) != PrefixFingerprint.compute('["hi"]', [])


def test_a_hit_is_the_same_object_and_the_oldest_catalog_goes():
    cache = ToolCatalogCache()
    first, second = cache.get([tool("0")]), cache.get([tool("1")])
    assert cache.get([tool("0")]) is first
    for n in range(2, 9):
        cache.get([tool(str(n))])
    assert cache.get([tool("1")]) is second and cache.get([tool("0")]) is not first
    cache.invalidate()
    assert len(cache) == 0


def test_each_drift_is_named_and_pinned_anew():
    manager, a, b = PrefixStabilityManager(), tool("a", x=1, y=1), tool("b")
    turns = [("s", [a, b]), ("s", [a, b]), ("t", [a, b]), ("t", [b, a]), ("t", [tool("c"), a])]
    turns += [("t", [tool("c"), tool("a", y=1, x=1)]), ("t", [tool("c"), tool("a", y=1, x=True)])]
    assert [str(manager.check(*turn)) for turn in [*turns, turns[-1]]] == [
        "stable",
        "stable",
        "system prompt changed",
        "tools reordered: b, a",
        "tools added: c; tools removed: b",
        "tools reordered: a",
        "tools changed: a",
        "stable",
    ]
    assert (manager.checks, manager.changes, manager.stability_ratio) == (8, 5, 3 / 8)


@pytest.mark.parametrize("wrong", ["search", {"description": "no name"}])
def test_what_is_no_tool_is_refused(wrong):
    with pytest.raises(TypeError, match=r"dict|name"):
        PrefixFingerprint.compute("", [wrong])
