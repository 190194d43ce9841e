"""From the way a function is called to its arguments by name."""

import inspect
from collections.abc import Callable
from typing import Any

_Parameter = inspect.Parameter


def binder(function: Callable[..., Any]) -> tuple[Callable[..., dict[str, Any]], bool]:
    """A function with the same parameters, which returns its arguments by name.

    It is compiled, as dataclasses' methods are, because `Signature.bind` takes longer than a hit.
    """
    parameters = list(inspect.signature(function).parameters.values())
    is_method = bool(parameters) and parameters[0].name in ("self", "cls")
    kinds = {parameter.kind for parameter in parameters}
    may_clash = bool(kinds & {_Parameter.POSITIONAL_ONLY, _Parameter.VAR_POSITIONAL})
    items = [
        f"**{p.name}" if p.kind is p.VAR_KEYWORD and not may_clash else f"{p.name!r}: {p.name}"
        for p in parameters[is_method:]
    ]
    bare = inspect.Signature([_Parameter(p.name, p.kind) for p in parameters])
    bind = eval(f"lambda {str(bare)[1:-1]}: {{{', '.join(items)}}}", {})
    defaults = [p for p in parameters if p.default is not p.empty]
    bind.__defaults__ = tuple(p.default for p in defaults if p.kind is not p.KEYWORD_ONLY)
    bind.__kwdefaults__ = {p.name: p.default for p in defaults if p.kind is p.KEYWORD_ONLY}
    bind.__qualname__ = getattr(function, "__qualname__", "function")
    return bind, is_method
