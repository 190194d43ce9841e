"""JSON-RPC messages, read only as far as the cache needs."""

import json
from collections.abc import Hashable
from typing import Any

import msgspec
from msgspec import Raw, Struct

MAX_MESSAGE = 128 * 2**20
TOO_LARGE = f"the message is over actorcache's limit of {MAX_MESSAGE >> 20} MiB"
UNREADABLE = (msgspec.MsgspecError, ValueError, RecursionError)
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INTERNAL_ERROR = -32603

encode = msgspec.json.encode
_ABSENT = Raw()


class Message(Struct, gc=False):
    """A request has an id and a method, a notification a method, a response an id."""

    id: Raw = _ABSENT
    method: str = ""
    params: Raw = _ABSENT
    result: Raw = _ABSENT


class Garbled(Message):
    """A message that only a lenient parser accepts. Its id and method are all that is known."""


_decode = msgspec.json.Decoder(Message | list[Message]).decode
_decode_object = msgspec.json.Decoder(dict[str, Any] | None).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode


def parse(data: bytes) -> Message | list[Message]:
    """One plain message; or a list, for a batch and for anything that is not strict JSON-RPC."""
    try:
        return _decode(data)
    except UNREADABLE:
        pass
    if not data.strip():
        return []
    try:  # Many peers accept NaN and lone surrogates, and will answer such a request.
        value = json.loads(data.decode("utf-8-sig", "replace"))
    except UNREADABLE:
        return [Garbled(method="tools/call" if b"tools/call" in data else "?")]
    return [_garbled(item) for item in (value if isinstance(value, list) else [value])]


def _garbled(value: Any) -> Garbled:
    if not isinstance(value, dict):
        return Garbled(method="?")
    id = Raw(json.dumps(value["id"]).encode()) if "id" in value else _ABSENT
    return Garbled(id, str(value.get("method") or ""))


def fields(data: Raw) -> dict[str, Any] | None:
    """An object's members: none if it is absent, and None if it can't be read."""
    try:
        return (_decode_object(data) or {}) if data else {}
    except UNREADABLE:
        return None


def id_key(id: Raw) -> Hashable:
    """Equal for ids that are equal as JSON, however they are written."""
    if (text := bytes(id)).isdigit() and len(text) < 20:
        return int(text)
    try:
        value = json.loads(text)
    except UNREADABLE:
        return text
    return value if isinstance(value, str | int | float) else text


def with_member(data: Raw, name: str, value: Any) -> Raw:
    return Raw(encode({**_decode_members(data), name: value}))


def request(id: Any, method: str, params: Any) -> bytes:
    return encode({"jsonrpc": "2.0", "id": id, "method": method, "params": params})


def response(id: Raw, result: Raw, end: bytes = b"") -> bytes:
    return b"".join((b'{"jsonrpc":"2.0","id":', id, b',"result":', result, b"}", end))


def error(id: Raw | None, code: int, text: str) -> bytes:
    return encode({"jsonrpc": "2.0", "id": id or None, "error": {"code": code, "message": text}})
