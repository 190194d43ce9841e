"""Schemas that a provider would refuse, and what is sent in their place."""

from copy import deepcopy
from itertools import product
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, TypeAdapter

from actorcache.prompt import encode_tools

PATHS = {
    "anthropic": ["input_schema"],
    "vertex_anthropic": ["input_schema"],
    "bedrock": ["toolSpec", "inputSchema", "json"],
    "openai_chat": ["function", "parameters"],
    "openai_responses": ["parameters"],
    "gemini": ["function_declarations", 0, "parameters_json_schema"],
}
OPENAI = ["openai_chat", "openai_responses"]
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def sent(schema, provider="anthropic", **options):
    before = deepcopy(schema)
    (found,), warnings = encode_tools([{"name": "a", "inputSchema": schema, **options}], provider)
    assert schema == before
    for step in PATHS[provider]:
        found = found[step]
    Draft202012Validator.check_schema(found)
    return found, [warning.field for warning in warnings]


@pytest.mark.parametrize("provider", OPENAI)
@pytest.mark.parametrize("schema", [{}, {"type": "object"}, {"properties": None}])
def test_openai_gets_empty_properties(provider, schema):
    assert sent(schema, provider) == ({"type": "object", "properties": {}}, [])


@pytest.mark.parametrize("provider", OPENAI)
def test_openai_gets_items_in_every_array_but_data_is_left_alone(provider):
    def schema(**items):
        array = {"type": ["array", "null"], **items}
        inner = {"anyOf": [array, {"type": "array", "items": array}], "default": {"type": "array"}}
        return {"type": "object", "properties": {"type": inner}, "$defs": {"list": array}}

    assert sent(schema(), provider) == (schema(items={}), [])
    assert sent(schema(), "anthropic") == (schema(), [])


@pytest.mark.parametrize("provider", sorted(PATHS.keys() - {"gemini"}))
@pytest.mark.parametrize(
    ("keyword", "required"), [("anyOf", "a"), ("oneOf", "a"), ("allOf", "abc")]
)
def test_branches_at_the_top_become_one_object_with_a_warning(provider, keyword, required):
    branches = [{"properties": {"a": TEXT, n: NUMBER}, "required": ["a", n]} for n in "bc"]
    properties = {"a": TEXT, "b": NUMBER, "c": NUMBER}
    flat = {"type": "object", "properties": properties, "required": list(required)}
    assert sent({keyword: branches}, provider) == (flat, ["schema"])


def test_gemini_gets_its_branches():
    schema = {"type": "object", "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
    assert sent(schema, "gemini") == (schema, [])


@pytest.mark.parametrize("rule", [{"not": {"required": ["a"]}}, {"enum": [{}]}, {"const": {}}])
def test_openai_gets_none_of_the_other_rules_that_it_refuses_at_the_top(rule):
    schema = {"type": "object", "properties": {"a": TEXT}}
    assert sent(schema | rule, "openai_chat") == (schema, ["schema"])


def test_a_flattened_tool_is_not_strict():
    tool = {"name": "a", "inputSchema": {"anyOf": [{}]}, "strict": True}
    wire, warnings = encode_tools([tool], "openai_responses")
    assert (wire[0]["strict"], [w.field for w in warnings]) == (False, ["schema", "strict"])


class Get(BaseModel):
    action: Literal["get"]
    id: int


class Find(BaseModel):
    action: Literal["find"]
    within: "Find | None" = None


def test_a_pydantic_union_keeps_every_argument():
    union = TypeAdapter(Annotated[Get | Find, Field(discriminator="action")])
    schema, _ = sent(union.json_schema())
    assert schema.keys() == {"type", "properties", "required", "$defs"}
    assert (list(schema["properties"]), schema["required"]) == (
        ["action", "id", "within"],
        ["action"],
    )
    accepts = Draft202012Validator(schema).is_valid
    assert accepts({"action": "get", "id": 1})
    assert accepts({"action": "find", "within": {"action": "find"}})
    assert not accepts({"action": "put"})


def test_openai_gets_the_properties_of_a_model_that_refers_to_itself():
    schema, _ = sent(Find.model_json_schema(), "openai_chat")
    assert ("$ref" in schema, list(schema["properties"])) == (False, ["action", "within"])


def test_a_reference_into_a_branch_still_leads_somewhere():
    shared = {"$ref": "#/anyOf/0/properties/a"}
    schema, _ = sent({"anyOf": [{"properties": {"a": NUMBER}}, {"properties": {"b": shared}}]})
    accepts = Draft202012Validator(schema).is_valid
    assert (accepts({"b": 1}), accepts({"b": "x"})) == (True, False)


@pytest.mark.parametrize(
    "odd", [True, {"type": "null"}, {"$ref": "#/absent"}, {"$ref": "other"}, {"$ref": "#/allOf/0"}]
)
def test_a_branch_that_names_no_arguments_adds_none(odd):
    assert sent({"allOf": [odd, {"properties": {"a": TEXT}}]})[0]["properties"] == {"a": TEXT}


RULES = st.sampled_from([TEXT, NUMBER, {"const": 1}, {"const": True}, {}])
REQUIRED = st.lists(st.sampled_from("ab"), unique=True)
# Each branch declares both arguments, so that no call has one which its branch doesn't know.
LEAVES = st.fixed_dictionaries(
    {"properties": st.fixed_dictionaries({"a": RULES, "b": RULES}), "required": REQUIRED}
)
CALLS = [
    {name: value for name, value in zip("ab", values, strict=True) if value is not None}
    for values in product([None, "x", 1, 2, True], repeat=2)
]


def with_branches(inner):
    keywords = st.sampled_from(["anyOf", "oneOf", "allOf"])
    branches = st.dictionaries(keywords, st.lists(inner, min_size=1, max_size=2), min_size=1)
    return st.builds(dict.__or__, st.just({}) | LEAVES, branches)


@given(with_branches(LEAVES | with_branches(LEAVES)))
def test_flattening_refuses_no_call_that_was_valid(schema):
    before, after = Draft202012Validator(schema), Draft202012Validator(sent(schema)[0])
    assert [call for call in CALLS if before.is_valid(call) and not after.is_valid(call)] == []


def test_an_argument_of_every_call_is_not_narrowed_by_one_branch():
    branches = [{"properties": {"a": {"const": "x"}}}, {"required": ["a"]}]
    assert sent({"properties": {"a": TEXT}, "anyOf": branches})[0]["properties"] == {"a": TEXT}
