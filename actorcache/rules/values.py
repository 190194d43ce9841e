"""Keep a result so that each hit is the caller's own copy, of the same type."""

from copy import deepcopy
from typing import Any

from msgspec import Raw, msgpack

from actorcache.core.entry import Value

MAX_DEPTH = 200
ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_pack = msgpack.Encoder().encode
unpack = msgpack.Decoder().decode


def same(data: Any) -> Any:
    return data


def freeze(result: Any) -> Value | None:
    """None if no faithful copy can be made. `Raw` is JSON from the wire, which stays as it is."""
    try:
        if type(result) is Raw:
            return Value(result.copy(), same, len(result))
        if type(result) in ATOMS:
            return Value(result, same, len(_pack(result)))
        if _is_plain(result):
            data = _pack(result)
            return Value(data, unpack, len(data))
        size = len(_measure(result))
        copy = deepcopy(result)
        return Value(copy, deepcopy, size) if copy == result else None
    except Exception:  # Copying and comparing run the result's own code.
        return None


def _is_plain(value: Any, depth: int = 0) -> bool:
    if depth > MAX_DEPTH:
        raise RecursionError  # Or a hit might, from deeper in the stack than this.
    if type(value) is dict:
        for name in value:
            if type(name) not in ATOMS:
                return False
        value = value.values()
    elif type(value) is not list:
        return False
    for item in value:  # noqa: SIM110 - half the time of all()
        if type(item) not in ATOMS and not _is_plain(item, depth + 1):
            return False
    return True


def _fields(value: Any) -> Any:
    if hasattr(value, "model_fields_set"):
        return dict(value)
    return getattr(value, "__dict__", None) or str(value)


_measure = msgpack.Encoder(enc_hook=_fields).encode
