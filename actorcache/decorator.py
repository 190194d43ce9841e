"""Turn a function's calls into tool calls."""

import inspect
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from secrets import token_bytes
from typing import Any, ClassVar, Literal, TypedDict, TypeVar, Unpack, overload

from actorcache.caller import Caller, Origin
from actorcache.clock import Clock, system_clock
from actorcache.config import Config
from actorcache.core.drops import Drop
from actorcache.engine import Engine, Hit
from actorcache.rules.rule import Rule
from actorcache.rules.selection import select

F = TypeVar("F", bound=Callable[..., Any])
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


class Decorators(ABC):
    """What the two caches share: `cached`, `writes`, and the functions that those have declared."""

    _is_async: ClassVar[bool]

    def __init__(self, config: Config | None = None, *, clock: Clock = system_clock) -> None:
        if not isinstance(config, Config | None):
            raise TypeError(f"config must be a Config, not a {type(config).__name__}")
        self._engine = Engine(Config() if config is None else config, clock)
        self._paths: set[str] = set()
        self._declared: dict[str, weakref.WeakSet[Declared]] = {}

    @overload
    def cached(self, function: F, /) -> F: ...
    @overload
    def cached(self, /, **options: Unpack[ReadOptions]) -> Callable[[F], F]: ...
    def cached(self, function: Any = None, /, **options: Unpack[ReadOptions]) -> Any:
        """Cache a function. Options override the config's rule for a tool of its name."""
        if function is None:
            return partial(self.cached, **options)
        return self._wrap(self._declare(function, options, read=True))

    def writes(
        self, *, invalidates: Iterable[str] | None = None, name: str | None = None
    ) -> Callable[[F], F]:
        """Declare a function a write. With no tags here or in the config, it drops everything."""
        options = ReadOptions(invalidates=invalidates, name=name)
        return lambda function: self._wrap(self._declare(function, options, read=False))

    @abstractmethod
    def _wrap(self, declared: Declared) -> Any: ...

    def _declare(self, function: Any, options: ReadOptions, *, read: bool) -> Declared:
        if not callable(function):
            raise TypeError("cached() takes its options by name, as in cached(ttl=60)")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__name__} is a generator, which has no result to cache")
        if inspect.iscoroutinefunction(function) and not self._is_async:
            raise TypeError(f"{function!r} is async; decorate it with a ToolCache")
        given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        name = given.pop("name", None) or getattr(function, "__name__", type(function).__name__)
        caller, invalidates = given.pop("caller", None), given.pop("invalidates", None)
        if "ttl" in given:
            given["ttl_seconds"] = given.pop("ttl")
        rule = self._engine.rules.declare(name, given if read else None, invalidates)
        declared = Declared(function, rule, self._identify(function), caller)
        self._declared.setdefault(name, weakref.WeakSet()).add(declared)
        return declared

    def _select(
        self,
        tool: str | None,
        arguments: Mapping[str, Any] | None,
        tags: Iterable[str] | None,
        user: str | None,
    ) -> Drop:
        def calls(tool: Any, given: Mapping[str, Any]) -> Iterator[tuple[Rule, Mapping[str, Any]]]:
            yield self._engine.rules[tool, True], given
            for declared in tuple(self._declared.get(tool, ())):
                yield declared.rule, declared.with_defaults(given)

        return select(tool, tags, user, None if arguments is None else calls(tool, arguments))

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
