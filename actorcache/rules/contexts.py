"""A framework's context among a function's arguments. It may say who the user is."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from actorcache.config.errors import suggest
from actorcache.rules.rule import Rule

_PACKAGES = ("langchain", "langgraph", "pydantic_ai", "agents", "mcp", "fastmcp", "starlette")
_CLASS = re.compile(r"\w*Context(Wrapper)?|(Tool)?Runtime|Request")
# LangChain passes these as plain dicts, so only the annotation shows them.
_ANNOTATION = re.compile(r"\b(RunnableConfig|InjectedState|RunContext(Wrapper)?|ToolRuntime)\b")


def ignored(function: Callable[..., Any], names: Iterable[str]) -> tuple[str, ...]:
    """The value of `ignore=`, once each name is known to be a parameter or a path into one."""
    paths = (names,) if isinstance(names, str) else tuple(names)
    parameters = inspect.signature(function).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        for name in (str(path).partition(".")[0] for path in paths):
            if name not in parameters:
                raise TypeError(f"ignore= names no argument {name!r}; {suggest(name, parameters)}")
    return paths


def check(
    rule: Rule, function: Callable[..., Any], arguments: Mapping[str, Any], has_caller: bool
) -> bool:
    """Warn of a context that keeps calls from hitting, or users from being told apart.

    Returns whether the key leaves a context out.
    """
    if (keys := rule.keys) is None:
        return False
    parameters, left_out = inspect.signature(function).parameters, False
    for name, value in arguments.items():
        said = str(parameters[name].annotation) if name in parameters else ""
        if not (_ANNOTATION.search(said) or any(map(_is_context, type(value).__mro__))):
            continue
        chosen = [field for field in keys.fields or () if field.partition(".")[0] == name]
        if name in keys.ignored or (keys.fields is not None and not chosen):
            left_out = True
            if not (has_caller or rule.is_shared):
                event = "all users get the same answers: the key leaves out a framework's context"
                fix = "say who calls with caller=, or that there is one user with caller=None"
                rule.warn(f"{event}; {fix}", argument=name)
        elif not chosen and "InjectedState" not in said:
            rule.warn_of_key(argument=name, type=type(value).__name__)
    return left_out


def _is_context(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    return package in _PACKAGES and _CLASS.fullmatch(kind.__name__.partition("[")[0]) is not None
