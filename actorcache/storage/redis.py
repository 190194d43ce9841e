"""A storage in Redis or Valkey, a cluster included. Each realm's keys share one hash slot."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, cached_property
from hashlib import sha1
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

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
        parts = urlsplit(url)
        self._query = dict(parse_qsl(parts.query))
        self._query.pop("decode_responses", None)  # The URL may be shared with the host's client.
        self._url = parts._replace(query=urlencode(self._query)).geturl()
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """coredis's own accepts any host's certificate, and takes long to make at each retry."""
        option = self._query.get
        context = ssl.create_default_context()
        if authorities := option("ssl_ca_certs"):
            context.load_verify_locations(authorities)
        if certificate := option("ssl_certfile"):
            context.load_cert_chain(certificate, option("ssl_keyfile"))
        if option("ssl_check_hostname", "").lower() in ("0", "false", "no"):
            context.check_hostname = False
        if option("ssl_cert_reqs") == "none":
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["_Connection"]:
        try:
            async with self._connect() as connection:
                yield connection
        except* coredis.exceptions.ConnectionError as errors:
            # coredis's message is the same for a refusal, an unknown host and a bad certificate.
            error: BaseException = errors
            while cause := (
                error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
            ):
                error = cause
            raise ConnectionError(str(error) or type(error).__name__) from errors

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator["_Connection"]:
        # The actor retries, and must know of each failure.
        options: dict[str, Any] = {"retry_policy": NoRetryPolicy(), "decode_components": True}
        if self._url.startswith("rediss:"):
            options["ssl_context"] = self._tls
        async with coredis.Redis.from_url(self._url, **options) as client:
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
            self._url, skip_full_coverage_check=True, **options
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

    async def scrub(self) -> None:
        """Redis's own files and backups are its operator's to rewrite."""

    async def realms(self) -> list[str]:
        keys = self._client.scan_iter(match=PREFIX + "{*}:meta", count=1000)
        return sorted({key.decode()[len(PREFIX) + 1 : -len("}:meta")] async for key in keys})


@cache
def _keys(realm: str) -> list[bytes]:
    return [f"{PREFIX}{{{realm}}}:{part}".encode() for part in _PARTS]
