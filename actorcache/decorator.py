"""Turn a function's calls into tool calls."""

import inspect
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from secrets import token_bytes
from typing import Any, Literal, TypedDict

from actorcache.caller import Caller, Origin
from actorcache.core.drops import EVERYTHING, Drop, Tag
from actorcache.engine import Hit
from actorcache.rules import Rule, Rules
from actorcache.tags import call_tag, is_glob, named, user_tag

_Parameter = inspect.Parameter
_instances: dict[int, bytes] = {}


class ReadOptions(TypedDict, total=False):
    name: str | None
    caller: Callable[[], Caller | None] | None
    ttl: float | str | None
    cache_key_fields: Iterable[str]
    tags: Iterable[str]
    scope: Literal["user", "shared"]
    stale_while_revalidate: float | str
    stale_if_error: float | str
    verify: float
    when: Mapping[str, str]
    invalidates: Iterable[str] | None


class Declared:
    """A decorated function: its rule, and what keeps its entries apart from its namesakes'."""

    def __init__(
        self, function: Any, rule: Rule, identity: bytes, caller: Callable[[], Caller | None] | None
    ) -> None:
        self.function, self.rule, self._caller = function, rule, caller
        self.bind, self._is_method = _binder(function)
        self.origin = Origin(variant=identity)
        # The caller's part of each key, where that never changes.
        varies = caller is not None or self._is_method
        self.fixed = b"" if varies or rule.keys is None else rule.keys.caller(self.origin)

    def who(self, args: tuple[Any, ...]) -> Origin:
        variant = self.origin.variant
        if self._is_method:
            variant += _instance(args[0]) if args else token_bytes(16)
        if self._caller is None or (caller := self._caller()) is None:
            return Origin(variant=variant)
        return Origin(caller.user, caller.tenant, caller.server, variant=variant)

    def run(self, found: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The call, to be made later."""
        if isinstance(found, Hit) and found.refresh is not None:
            # A refresh runs after the caller has gone on, and perhaps changed its arguments.
            with suppress(Exception):
                own = self._is_method
                args, kwargs = (*args[:own], *deepcopy(args[own:])), deepcopy(kwargs)
        return partial(self.function, *args, **kwargs)

    def with_defaults(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return self.bind(*[None] * self._is_method, **arguments)


class Functions:
    """The functions that one cache has decorated."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._paths: set[str] = set()
        self._declared: dict[str, weakref.WeakSet[Declared]] = {}

    def declare(
        self, function: Any, options: ReadOptions, *, read: bool, is_async: bool
    ) -> Declared:
        if not callable(function):
            raise TypeError("cached() takes its options by name, as in cached(ttl=60)")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__name__} is a generator, which has no result to cache")
        if inspect.iscoroutinefunction(function) and not is_async:
            raise TypeError(f"{function!r} is async; decorate it with a ToolCache")
        given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        name = given.pop("name", None) or getattr(function, "__name__", type(function).__name__)
        caller, invalidates = given.pop("caller", None), given.pop("invalidates", None)
        if "ttl" in given:
            given["ttl_seconds"] = given.pop("ttl")
        rule = self._rules.declare(name, given if read else None, invalidates)
        declared = Declared(function, rule, self._identify(function), caller)
        self._declared.setdefault(name, weakref.WeakSet()).add(declared)
        return declared

    def select(
        self,
        tool: str | None,
        arguments: Mapping[str, Any] | None,
        tags: Iterable[str] | None,
        user: str | None,
    ) -> Drop:
        """The entries that match all that is given."""
        within: list[Tag] = [] if user is None else [user_tag(str(user))]
        if arguments is not None and (tool is None or tags is not None or is_glob(tool)):
            raise TypeError("arguments= needs tool= with one tool's name, and no tags=")
        if tags is not None:
            if tool is not None and is_glob(tool):
                raise TypeError("tags= goes with one tool's name, not with a glob")
            within += [] if tool is None else [f"tool:{tool}"]
            drop = named([tags] if isinstance(tags, str) else tags)
        elif tool is not None:
            drop = named([f"tool:{tool}"])
            # Arguments that make no key leave the whole tool to go.
            with suppress(Exception):
                drop = drop if arguments is None else Drop(self._calls(tool, arguments))
        else:
            return Drop(frozenset(within)) if within else EVERYTHING
        return Drop(drop.tags, drop.globs, tuple(within))

    def _calls(self, tool: str, arguments: Mapping[str, Any]) -> frozenset[Tag]:
        calls = [(self._rules[tool, True], arguments)]
        calls += [(f.rule, f.with_defaults(arguments)) for f in self._declared.get(tool, ())]
        return frozenset(call_tag(rule.keys.call(a, None)) for rule, a in calls if rule.keys)

    def _identify(self, function: Any) -> bytes:
        module = getattr(function, "__module__", "")
        if module == "__main__":
            module = getattr(inspect.getmodule(function), "__file__", module)
        path = f"{module}.{getattr(function, '__qualname__', '<')}"
        # Only a plain function's name means the same in the next process.
        if not inspect.isfunction(function) or "<" in path or path in self._paths:
            return token_bytes(16)
        self._paths.add(path)
        return path.encode(errors="replace")


def _instance(instance: object) -> bytes:
    """A name for an object that, unlike its id, no later object gets."""
    if (name := _instances.get(id(instance))) is None:
        name = token_bytes(16)
        try:
            weakref.finalize(instance, _instances.pop, id(instance), None)
        except TypeError:  # Its death can't be seen, so none of its calls hit.
            return name
        name = _instances.setdefault(id(instance), name)
    return name


def _binder(function: Callable[..., Any]) -> tuple[Callable[..., dict[str, Any]], bool]:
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
