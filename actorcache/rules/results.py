"""What a result, in MCP's shape or any other, says of its call."""

import json
from collections.abc import Callable
from enum import Enum
from typing import Any

import msgspec
from msgspec import Raw

from actorcache.rules.errors import sounds_like_refusal
from actorcache.rules.fields import ABSENT, child, reach


class Outcome(Enum):
    ANSWER = "answer"
    FAILURE = "failed"
    INCOMPLETE = "incomplete"  # The server wants input first.
    TASK = "task"  # The answer comes later.


class _Marks(msgspec.Struct):
    isError: Any = None
    resultType: Any = "complete"
    task: Any = None


_decode_marks = msgspec.json.Decoder(_Marks).decode


def outcome(result: Any) -> Outcome:
    if type(result) is Raw:
        try:
            marks = _decode_marks(result)
        except (ValueError, RecursionError):
            return Outcome.FAILURE
        failed, kind, task = marks.isError, marks.resultType, marks.task
        if kind not in ("complete", "task"):
            return Outcome.INCOMPLETE
    elif type(result) is dict:
        failed, kind, task = result.get("isError"), result.get("resultType"), result.get("task")
        failed = failed is True or result.get("is_error") is True
    else:
        failed = _either(result, "isError", "is_error") is True
        kind, task = _either(result, "resultType", "result_type"), child(result, "task")
    if failed:
        return Outcome.FAILURE
    if isinstance(kind, str) and kind in ("task", "input_required"):
        return Outcome.TASK if kind == "task" else Outcome.INCOMPLETE
    if task is None or _either(task, "taskId", "task_id") is ABSENT:
        return Outcome.ANSWER
    # A to-do list's tool may well return a task with an id, but not with MCP's `ttl`.
    is_handle = child(task, "ttl") is not ABSENT or type(result) is Raw
    return Outcome.TASK if is_handle else Outcome.ANSWER


def is_refusal(failure: Any) -> bool:
    """Whether a result that is an error turns its caller down, by its status or its words."""
    refused = reader(failure)("status_code") in (401, 403)
    return refused or any(map(sounds_like_refusal, texts_of(failure)))


def texts_of(result: Any) -> list[str]:
    """The text of each of its content blocks."""
    if type(result) is Raw:
        result = _parse(result)
    texts = reach(result, "content.text")
    texts = texts if isinstance(texts, list) else [child(result, "content")]
    return [text for text in texts if isinstance(text, str)]


def is_mcp(result: Any) -> bool:
    return type(result) is Raw or isinstance(child(result, "content"), list)


def whole(result: Any) -> Any:
    """What `{result}` means: the sole text of an MCP result, or else the result itself."""
    if not is_mcp(result):
        return result
    return texts[0] if len(texts := texts_of(result)) == 1 else ABSENT


def sources(result: Any) -> list[Any]:
    """Where `{result.x}` looks, in order."""
    if isinstance(result, Raw | str):
        result = _parse(result)
    found = [_either(result, "structuredContent", "structured_content")]
    content = child(result, "content")
    if isinstance(content, list) and len(content) == 1:
        found.append(_parse(child(content[0], "text")))
    return [source for source in (*found, result) if source is not ABSENT and source is not None]


def essence(result: Any) -> Any:
    """What two answers must agree in to be the same: not their spelling, nor `_meta`."""
    if type(result) is Raw:
        result = _parse(result)
    return {k: v for k, v in result.items() if k != "_meta"} if type(result) is dict else result


def reader(result: Any) -> Callable[[str], Any]:
    """A function from a dotted path to its value in the result, or ABSENT."""
    places = sources(result)

    def read(path: str) -> Any:
        found = (reach(place, path) for place in places)
        return next((value for value in found if value is not ABSENT), ABSENT)

    return read


def _either(value: Any, wire_name: str, python_name: str) -> Any:
    found = child(value, wire_name)
    return child(value, python_name) if found is ABSENT else found


def _parse(text: Any) -> Any:
    try:
        return json.loads(bytes(text) if type(text) is Raw else text)
    except (TypeError, ValueError, RecursionError):
        return ABSENT
