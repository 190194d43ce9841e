"""A decorated function, and the way of each of its calls through the cache."""

import inspect
import weakref
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial, wraps
from secrets import token_bytes
from typing import Any

from actorcache.caller import Caller, Origin
from actorcache.engine import (
    Answered,
    Call,
    Ending,
    Engine,
    Hit,
    NeverRan,
    Ticket,
    begin,
    block,
    complete,
    complete_plainly,
    fresh,
)
from actorcache.rules.binding import binder
from actorcache.rules.rule import Rule, Rules

_instances: dict[int, bytes] = {}


class Declared:
    """A function's rule, and what keeps its entries apart from those of its namesakes."""

    def __init__(
        self,
        engine: Engine,
        function: Any,
        make_rule: Callable[[Rules], Rule],
        identity: bytes,
        caller: Callable[[], Caller | None] | None,
    ) -> None:
        self._engine, self._function, self._make_rule = engine, function, make_rule
        self._identity, self._caller = identity, caller
        self._bind, self._is_method = binder(function)
        self._resolve()

    def _resolve(self) -> None:
        """Take the rule from the engine's rules, at first and whenever those are replaced."""
        rules = self._engine.rules
        self.rule = rule = self._make_rule(rules)
        self._origin = Origin(variant=self._identity)
        varies = self._caller is not None or self._is_method or bool(rule.when)
        # Where the caller's part of the key never changes, it is made only once.
        self._fixed = None if varies or rule.keys is None else rule.keys.caller(self._origin)
        self._rules = rules

    def as_async(self) -> Callable[..., Awaitable[Any]]:
        engine, look, function = self._engine, self._look, self._function

        @wraps(function)
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            if type(known := look(args, kwargs)) is not Call:
                return known.thaw(known.data)
            found = await begin(engine, known)
            return await complete(engine, found, self._run(found, args, kwargs))

        return wrapper

    def as_plain(self, if_awaitable: "Declared | None" = None) -> Callable[..., Any]:
        """A function that proves to return awaitables goes on as `if_awaitable`, if given."""
        engine, look, function = self._engine, self._look, self._function
        instead: Callable[..., Any] | None = None

        def judge(result: Any) -> Ending:
            unawaited = if_awaitable is not None and inspect.isawaitable(result)
            return NeverRan() if unawaited else Answered(result)

        @wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            nonlocal instead
            if instead is not None:
                return instead(*args, **kwargs)
            if type(known := look(args, kwargs)) is not Call:
                return known.thaw(known.data)
            found = block(begin(engine, known, plain=True))
            result = complete_plainly(engine, found, self._run(found, args, kwargs), judge)
            if if_awaitable is None or not inspect.isawaitable(result):
                return result
            instead = if_awaitable.as_async()
            return if_awaitable._await(result, args, kwargs)

        return wrapper

    async def _await(self, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make a call whose awaitable exists already, and so must be awaited."""
        call = Call(self.rule, self._bind(*args, **kwargs), self._who(args), refresh=True)
        return await complete(self._engine, await begin(self._engine, call), lambda: result)

    def _look(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A fresh entry, or else the call to begin."""
        engine = self._engine
        if engine.rules is not self._rules:
            self._resolve()
        arguments = self._bind(*args, **kwargs)
        if self._fixed is None:
            caller = self._who(args)
            key = self.rule.key(arguments, caller)
        else:
            caller = self._origin
            try:
                key = self.rule.keys.call(arguments, None) + self._fixed  # type: ignore[union-attr]
            except Exception:  # The rule's plan will say why.
                key = b""
        return fresh(engine, key) or Call(self.rule, arguments, caller, key=key)

    def _who(self, args: tuple[Any, ...]) -> Origin:
        variant = self._identity
        if self._is_method:
            variant += _instance(args[0]) if args else token_bytes(16)
        if self._caller is None or (caller := self._caller()) is None:
            return Origin(variant=variant)
        return Origin(caller.user, caller.tenant, caller.server, variant=variant)

    def _run(self, found: Hit | Ticket, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The call, to be made later."""
        if isinstance(found, Hit) and found.refresh is not None:
            # A refresh runs after the caller has gone on, and perhaps changed its arguments.
            with suppress(Exception):
                own = self._is_method
                args, kwargs = (*args[:own], *deepcopy(args[own:])), deepcopy(kwargs)
        return partial(self._function, *args, **kwargs)

    def with_defaults(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._bind(*[None] * self._is_method, **arguments)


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
