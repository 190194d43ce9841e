"""Invalidate in a storage from outside, as `actorcache clear --storage` does."""

from actorcache.core.drops import Drop
from actorcache.storage.backend import Backend, Request
from actorcache.storage.formats import Event


async def clear(backend: Backend, drop: Drop) -> int:
    """Invalidate in every realm, as a worker would. Returns how many records went."""
    request = Request("", changes=[Event("", "", drop).change()])
    async with backend.connect() as connection:
        realms = await connection.realms()
        return sum([(await connection.exchange(realm, request)).dropped for realm in realms])
