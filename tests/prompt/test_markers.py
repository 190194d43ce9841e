import copy
import json
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actorcache.prompt.markers import MODES, encode_tools
from actorcache.prompt.providers import PROVIDERS


def tool(name, **more):
    return {"name": name, "inputSchema": {"type": "object", "required": ["b", "a"]}, **more}


def tools(names):
    return [tool(name) for name in names]


def marker(ttl):
    return {"type": "ephemeral", "ttl": ttl}


def marked(wire):
    return {t["name"]: t["cache_control"]["ttl"] for t in wire if "cache_control" in t}


def lost(warnings):
    return sorted((warning.tool, warning.field) for warning in warnings)


TEXT = {"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}}
DEFINITION = {"name": "late", "input_schema": {}, "cache_control": marker("5m")}
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": DEFINITION}}


@pytest.mark.parametrize(("mode", "names"), [("none", ""), ("suffix", "c"), ("per_spec", "abc")])
@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_the_mode_picks_the_tools_to_mark(mode, names, ttl):
    wire, warnings = encode_tools(tools("abc"), mode=mode, ttl=ttl)
    assert (marked(wire), warnings) == (dict.fromkeys(names, ttl), [])


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_empty_list_stays_empty(provider):
    assert encode_tools([], provider, "suffix") == ([], [])


def test_on_overflow_the_callers_markers_stay_and_then_the_last_tools():
    given = [tool("a", cache_control={"type": "ephemeral"}), *tools("bcd")]
    request = {"system": [TEXT], "cache_control": marker("5m")}
    wire, warnings = encode_tools(given, mode="per_spec", request=request)
    assert marked(wire) == {"a": "5m", "d": "5m"}
    assert lost(warnings) == [("b", "marker"), ("c", "marker")]
    assert str(warnings[0]) == "tool 'c': marker dropped: a request takes 4 markers in all"


@pytest.mark.parametrize(
    ("block", "count"),
    [
        ({"type": "tool_result", "content": [TEXT]}, 1),
        ({"type": "tool_result", "content": [TEXT], "cache_control": marker("5m")}, 2),
        ({"type": "document", "source": {"type": "content", "content": (TEXT,)}}, 1),
        ({"content": {"tool_references": [{"cache_control": marker("5m")}]}}, 1),
        (ADDITION, 1),
        ({"type": "compaction", "tool_changes": [ADDITION, ADDITION]}, 2),
        ({"type": "tool_use", "input": {"content": [TEXT], **TEXT}}, 0),
        ({**TEXT, "cache_control": None}, 0),
    ],
)
def test_nested_markers_count_and_data_that_looks_like_one_does_not(block, count):
    request = {"messages": [{"role": "user", "content": [block]}]}
    wire, _ = encode_tools(tools("abcd"), mode="per_spec", request=request)
    assert len(marked(wire)) == 4 - count


def test_a_later_hour_raises_the_tools_markers_with_a_warning():
    request = {"cache_control": marker("1h")}
    wire, warnings = encode_tools(tools("ab"), mode="suffix", request=request)
    assert (marked(wire), lost(warnings)) == ({"b": "1h"}, [("b", "ttl")])


def test_a_marker_in_extra_body_counts():
    request = {"extra_body": {"cache_control": marker("1h")}}
    assert marked(encode_tools(tools("a"), mode="suffix", request=request)[0]) == {"a": "1h"}


@pytest.mark.parametrize(
    "deferral",
    [{"default_config": {"defer_loading": True}}, {"configs": {"x": {"defer_loading": True}}}],
)
def test_suffix_passes_over_a_toolset_that_defers_its_members(deferral):
    toolset = {"type": "mcp_toolset", "mcp_server_name": "crm", **deferral}
    wire, warnings = encode_tools([tool("a"), toolset], mode="suffix")
    assert (marked(wire), wire[1], warnings) == ({"a": "5m"}, toolset, [])


def test_suffix_marks_the_last_tool_that_is_not_deferred():
    given = [tool("a"), tool("b", defer_loading=True)]
    wire, warnings = encode_tools(given, mode="suffix")
    assert (marked(wire), warnings) == ({"a": "5m"}, [])
    wire, warnings = encode_tools(given[1:], mode="suffix")
    assert (marked(wire), lost(warnings)) == ({}, [("b", "marker")])


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("bedrock", "us.amazon.nova-pro-v1:0"),
        *((name, "") for name in PROVIDERS if name.startswith("openai") or "gemini" in name),
    ],
)
def test_a_marker_that_the_provider_refuses_is_dropped_with_a_warning(provider, model):
    given = [tool("a", cache_control=marker("1h")), tool("b")]
    wire, warnings = encode_tools(given, provider, "suffix", request={"modelId": model})
    assert wire == encode_tools(tools("ab"), provider)[0]
    assert lost(warnings) == [("a", "marker"), ("b", "marker")]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_canonical_order_ignores_the_order_of_tools_and_keys_but_not_of_arrays(provider):
    def text(given, canonical):
        return json.dumps(encode_tools(given, provider, "suffix", canonical=canonical)[0])

    other = [tool("b"), {"inputSchema": {"required": ["b", "a"], "type": "object"}, "name": "a"}]
    assert text(other, True) == text(tools("ab"), True)
    assert text(other, False) != text(tools("ab"), False)
    assert '["b", "a"]' in text(other, True)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_changing_the_wire_leaves_the_input_alone(provider):
    def wipe(value):
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                wipe(item)
            value.clear()

    given = [tool("a", cache_control=marker("5m")), tool("b")]
    before = copy.deepcopy(given)
    wipe(encode_tools(given, provider, "per_spec", "1h")[0])
    assert given == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"provider": "claude"}, "unknown provider 'claude'"),
        ({"mode": "all"}, "unknown mode 'all'"),
        ({"ttl": 300}, "unknown ttl 300"),
        ({"request": []}, "request must be a dict"),
        ({"request": {"system": [TEXT] * 5}}, "has 5 cache markers"),
        ({"request": {"messages": iter([])}}, "pass a list"),
        ({"tools": tools("aa")}, "2 tools are named 'a'"),
        ({"tools": [tool("bash"), {"type": "bash_20250124", "name": "bash"}]}, "2 tools are named"),
        ({"tools": [len]}, "not a builtin_function"),
        ({"tools": [{"type": "function", "function": {}}]}, "needs a 'name'"),
        ({"tools": [{"cachePoint": {"type": "default"}}]}, "needs a 'name'"),
        ({"tools": [tool("files.read")]}, "anthropic refuses the tool name 'files.read'"),
        ({"tools": [tool("a\n")]}, "refuses the tool name"),
        ({"tools": [tool("a" * 65)], "provider": "bedrock"}, "refuses the tool name"),
        ({"tools": [tool("1a")], "provider": "gemini"}, "refuses the tool name"),
        ({"tools": [{"name": "a"}]}, "needs an 'inputSchema'"),
        ({"tools": [tool("a", inputSchema={"type": "array"})]}, "describes an object"),
        ({"tools": [tool("a", strict="yes")]}, "strict must be a bool"),
        ({"tools": [tool("a", cache_control=marker("2h"))]}, "cache_control is"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        encode_tools(**{"tools": tools("a"), **arguments})


TTLS = st.sampled_from(["5m", "1h"])


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.none() | TTLS, st.booleans()), max_size=8),
    st.sampled_from(["anthropic", "vertex_anthropic", "bedrock"]),
    st.sampled_from(MODES),
    TTLS,
    st.lists(TTLS, max_size=4).map(sorted),
    st.lists(st.integers(0, 2), min_size=4, max_size=4).map(sorted),
)
def test_no_request_ever_has_a_fifth_marker(shapes, provider, mode, ttl, later, places):
    given = [
        tool(f"t{n}", cache_control=own and marker(own), defer_loading=deferred)
        for n, (own, deferred) in enumerate(shapes)
    ]
    system, content, result = parts = [], [], []
    for place, lifetime in zip(places, later, strict=False):
        if provider == "bedrock":
            parts[min(place, 1)].append({"cachePoint": {"type": "default", "ttl": lifetime}})
        else:
            parts[place].append({**TEXT, "cache_control": marker(lifetime)})
    content.append({"type": "tool_result", "content": result})
    request = {"system": system, "messages": [{"role": "user", "content": content}]}

    wire, warnings = encode_tools(given, provider, mode, ttl, request)

    markers = re.findall(r'"(?:cache_control|cachePoint)": ({.*?})', json.dumps([wire, request]))
    sent = [json.loads(text).get("ttl", "5m") for text in markers]
    assert len(sent) <= 4
    assert ("5m", "1h") not in pairwise(sent)
    assert not any(t.get("defer_loading") and "cache_control" in t for t in wire)
    if mode != "suffix":
        asked = sum(mode == "per_spec" or own is not None for own, _ in shapes)
        dropped = sum(warning.field == "marker" for warning in warnings)
        assert len(sent) - len(later) + dropped == asked
