"""Imports that only an extra provides."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtra(ModuleNotFoundError):
    pass


@contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"this needs actorcache's '{extra}' extra ({error.name} is missing): "
            f"pip install '.[{extra}]' in a clone, or 'actorcache[{extra}] @ git+URL'"
        ) from error
