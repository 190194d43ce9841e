"""A storage in Redis or Valkey, a cluster included. Each realm's keys share one hash slot."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import msgspec

from actorcache.extras import needs
from actorcache.storage.backend import JOURNAL, Found, Reply, Request

with needs("redis"):
    import coredis
    from coredis.exceptions import NoScriptError, ResponseError
    from coredis.retry import NoRetryPolicy

PREFIX = "actorcache:v1:"
_PARTS = ("meta", "records", "ends", "tags", "journal", "intents", "leases")
_SCRIPT = files(__package__).joinpath("exchange.lua").read_bytes()
_SHA = sha1(_SCRIPT, usedforsecurity=False).hexdigest()


class Redis:
    def __init__(self, url: str) -> None:
        self._url = url
        parts = urlsplit(url)
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["_Connection"]:
        # The actor retries, and must know of each failure.
        async with coredis.Redis.from_url(self._url, retry_policy=NoRetryPolicy()) as client:
            try:
                await client.cluster_slots()
            except ResponseError:
                is_cluster = False
            else:
                is_cluster = True
            if not is_cluster:
                yield _Connection(client)
                return
        async with coredis.RedisCluster.from_url(
            self._url, retry_policy=NoRetryPolicy(), skip_full_coverage_check=True
        ) as cluster:
            yield _Connection(cluster)


class _Connection:
    def __init__(self, client: Any) -> None:
        self._client = client

    async def exchange(self, realm: str, request: Request) -> Reply:
        puts = [(put.key, put.tags, put.age, put.life, put.size) for put in request.puts]
        fields = msgspec.structs.asdict(request) | {"puts": puts, "journal": JOURNAL}
        arguments = [msgspec.json.encode(fields), *(put.data for put in request.puts)]
        try:
            raw = await self._client.evalsha(_SHA, keys=_keys(realm), args=arguments)
        except NoScriptError:
            raw = await self._client.eval(_SCRIPT, keys=_keys(realm), args=arguments)
        generation, head, accepted, dropped, events, intents, *found = raw
        return Reply(
            generation.decode(),
            head,
            None if events == 0 else [event.decode().partition(" ")[2] for event in events],
            bool(accepted),
            dropped,
            [(id.decode(), bool(over), event.decode()) for id, over, event in intents],
            [
                Found(data or None, age / 1000, None if leased_at < 0 else leased_at)
                for data, age, leased_at in zip(found[::3], found[1::3], found[2::3], strict=True)
            ],
        )

    async def realms(self) -> list[str]:
        keys = self._client.scan_iter(match=PREFIX + "{*}:meta", count=1000)
        return sorted({key.decode()[len(PREFIX) + 1 : -len("}:meta")] async for key in keys})


@cache
def _keys(realm: str) -> list[bytes]:
    return [f"{PREFIX}{{{realm}}}:{part}".encode() for part in _PARTS]
