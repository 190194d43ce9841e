"""A decorated function's `version=`: the user's own cheap check of what its answer depends on."""

import inspect
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any

from actorcache.config.errors import suggest
from actorcache.rules.keys import encode


class Version:
    """Calls the check with those of the function's arguments that it names."""

    def __init__(self, check: Callable[..., Any], function: Callable[..., Any]) -> None:
        if not callable(check):
            raise TypeError("version= takes a function, as in version=lambda table: changed(table)")
        self._check = check
        theirs = inspect.signature(function).parameters
        is_open = any(p.kind is p.VAR_KEYWORD for p in theirs.values())
        try:
            self._wanted = [*inspect.signature(check).parameters.values()]
        except ValueError:  # Some built-in functions have no signature.
            self._wanted = []
        for p in self._wanted:
            is_needed = p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            if is_needed and p.name not in theirs and not is_open:
                raise TypeError(f"version= names no argument {p.name!r}; {suggest(p.name, theirs)}")
        self._theirs = theirs.keys()

    def ask(self, arguments: Mapping[str, Any]) -> Any:
        """Raises KeyError if an argument that the check names is not known in this call."""
        args, kwargs = [], dict[str, Any]()
        for p in self._wanted:
            if p.kind is p.VAR_KEYWORD:
                kwargs |= {k: v for k, v in arguments.items() if k not in ("self", "cls")}
            elif p.kind is p.POSITIONAL_ONLY:
                args.append(arguments[p.name])
            elif p.kind is not p.VAR_POSITIONAL and (p.name in arguments or p.name in self._theirs):
                kwargs[p.name] = arguments[p.name]
        return self._check(*args, **kwargs)


def digest(version: Any) -> bytes:
    return sha256(encode((version,))).digest()[:16]
