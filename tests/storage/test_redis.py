import shutil
import subprocess
from urllib.parse import quote

import anyio
import pytest

from actorcache.core.drops import EVERYTHING
from actorcache.storage.backend import JOURNAL, Change, Request, backend_for, describe
from actorcache.storage.clearing import clear

from ..servers import missing
from ..servers.redis_server import RedisServer, free_port, redis_cluster
from .worker import (
    assert_calls_pass_through,
    read,
    the_warning,
    until,
    until_a_retry_has_failed,
    until_shared,
    worker,
    write,
)

PASSWORD = "s3cret/@:#% é"


def with_password(url, password):
    return url.replace("://", f"://:{quote(password, safe='')}@")


async def test_caching_starts_when_a_refusing_server_comes_up(redis, capfd):
    redis.kill()
    async with worker(redis.url) as cache:
        await assert_calls_pass_through(cache)
        await until_a_retry_has_failed(type(backend_for(redis.url)))
        redis.restart()
        await until_shared(cache, redis.url)
    assert redis.url in the_warning(capfd)


async def test_a_write_made_while_redis_is_frozen_is_delivered_afterwards(redis, capfd):
    async with worker(redis.url) as cache:
        old = await until_shared(cache, redis.url, "b")
        kept = await until_shared(cache, redis.url, "a")
        redis.freeze()
        await assert_calls_pass_through(cache)
        redis.thaw()
        await until_shared(cache, redis.url)
    async with worker(redis.url) as cache:
        assert await read(cache, "b") != old
        assert await read(cache, "a") == kept
    assert "no answer within" in the_warning(capfd)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with redis_cluster(tmp_path_factory.mktemp("cluster")) as nodes:
        yield nodes


async def test_caching_resumes_when_the_frozen_node_of_a_cluster_thaws(cluster, capfd):
    url = cluster[0].url
    async with worker(url) as cache:
        old = await until_shared(cache, url, "b")
        (holder,) = [node for node in cluster if node.command("DBSIZE")]
        holder.freeze()
        try:
            await assert_calls_pass_through(cache)
        finally:
            holder.thaw()
        await until_shared(cache, url)
        assert await read(cache, "b") != old
    # On a busy machine, another worker's first connection to a cluster may be late too.
    assert "no answer within" in capfd.readouterr().err


async def test_memory_is_forgotten_when_redis_comes_back_empty(redis, capfd):
    async with worker(redis.url) as cache:
        old = await until_shared(cache, redis.url, "a")
        redis.kill()
        await assert_calls_pass_through(cache)
        redis.restart()
        await until_shared(cache, redis.url)
        assert await read(cache, "a") != old
    assert redis.url in the_warning(capfd)


async def test_an_old_dump_does_not_bring_back_an_invalidated_entry(redis):
    async with worker(redis.url) as cache:
        old = await until_shared(cache, redis.url, "a")
        redis.command("SAVE")
        await write(cache, "a")
    redis.restart()
    assert redis.command("DBSIZE")
    async with worker(redis.url) as cache:
        assert await until_shared(cache, redis.url, "a") != old


async def test_a_full_redis_still_takes_invalidations(redis, capfd):
    async with worker(redis.url) as cache, worker(redis.url) as writer:
        old = await until_shared(cache, redis.url, "b")
        kept = await until_shared(cache, redis.url, "a")
        await read(writer)
        redis.command("CONFIG", "SET", "maxmemory", 1)
        await write(writer, "b")
        assert await read(cache, "new") < await read(cache, "newer")
        redis.command("CONFIG", "SET", "maxmemory", 0)
        await until_shared(cache, redis.url)
        assert await read(cache, "b") != old
        assert await read(cache, "a") == kept
    assert "maxmemory" in the_warning(capfd)


@pytest.mark.parametrize(
    "part", ["meta", "records", "ends", "tags", "journal", "intents", "leases"]
)
async def test_an_evicted_key_hides_no_entry_from_a_write(redis, capfd, part):
    async with worker(redis.url) as cache:
        old = await until_shared(cache, redis.url, "a")
        (key,) = redis.command("KEYS", f"*:{part}")
        redis.command("DEL", key)
        async with worker(redis.url) as other:
            await write(other, "a")
            assert await read(other, "a") != old

        async def has_heard():
            return await read(cache, "a") != old

        await until(has_heard)
        await until_shared(cache, redis.url)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("form", ["in front", "in the query"])
async def test_a_wrong_password_is_never_printed_and_works_once_it_is_right(tmp_path, capfd, form):
    with RedisServer(tmp_path, password="another") as redis:
        url = with_password(redis.url, PASSWORD)
        if form == "in the query":
            url = f"{redis.url}?password={quote(PASSWORD)}&decode_responses=true"
        async with worker(url) as cache:
            await assert_calls_pass_through(cache)
            redis.command("CONFIG", "SET", "requirepass", PASSWORD)
            await until_shared(cache, url)
    warning = the_warning(capfd)
    assert "password" in warning
    assert "s3cret" not in warning


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """Starts servers with a certificate for one address, which they ask of their clients too."""
    folder = tmp_path_factory.mktemp("tls")

    def server(address):
        certificate, key, port = folder / f"{address}.pem", folder / f"{address}.key", free_port()
        command = [
            *(shutil.which("openssl") or missing("openssl"), "req", "-x509", "-nodes"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-subj", "/CN=test"),
            *("-addext", f"subjectAltName={address}", "-keyout", key, "-out", certificate),
        ]
        subprocess.run(command, check=True, capture_output=True)
        redis = RedisServer(
            folder,
            *("--tls-port", port, "--tls-key-file", key),
            *("--tls-cert-file", certificate, "--tls-ca-cert-file", certificate),
        )
        url = f"rediss://127.0.0.1:{port}?ssl_certfile={certificate}&ssl_keyfile={key}"
        return redis, url, certificate

    return server


@pytest.mark.parametrize(
    ("address", "query"),
    [
        ("IP:127.0.0.1", "&ssl_ca_certs={}"),
        ("DNS:other.invalid", "&ssl_ca_certs={}&ssl_check_hostname=false"),
        ("DNS:other.invalid", "&ssl_cert_reqs=none"),
    ],
)
async def test_entries_are_shared_over_tls(tls, address, query):
    redis, url, certificate = tls(address)
    with redis:
        async with worker(url := url + query.format(certificate)) as cache:
            await until_shared(cache, url)
        assert redis.command("DBSIZE")


@pytest.mark.parametrize(
    ("address", "query"), [("IP:127.0.0.1", ""), ("DNS:other.invalid", "&ssl_ca_certs={}")]
)
async def test_an_unknown_or_another_hosts_certificate_is_refused(tls, address, query):
    redis, url, certificate = tls(address)
    with redis:
        with pytest.raises(Exception) as caught:
            await clear(backend_for(url + query.format(certificate)), EVERYTHING)
        assert "certificate verify failed" in describe(caught.value)


async def test_clear_leaves_foreign_keys_alone(redis):
    foreign = [b"session", b"actorcache", b"actorcache:v2:{r}:meta", b"actorcache:v1:notes"]
    for key in foreign:
        redis.command("SET", key, "mine")
    async with worker(redis.url) as cache:
        old = await read(cache)
    assert await clear(backend_for(redis.url), EVERYTHING) == 1
    assert redis.command("MGET", *foreign) == [b"mine"] * len(foreign)
    assert {redis.command("TTL", key) for key in foreign} == {-1}
    async with worker(redis.url) as cache:
        assert await read(cache) != old


async def test_cancelled_callers_do_not_make_redis_look_down(redis, capfd):
    async with worker(redis.url) as cache:
        await until_shared(cache, redis.url)
        cancelled = 0
        for n in range(100):
            with anyio.move_on_after(n % 10 / 20_000) as scope:
                await (read if n % 3 else write)(cache, f"cancelled {n}")
            cancelled += scope.cancelled_caught
        assert cancelled
        await until_shared(cache, redis.url)
    assert capfd.readouterr().err == ""


async def test_every_key_expires_and_the_journal_is_bounded(redis):
    changes = [Change("e", everything=True)] * (JOURNAL + 5)
    async with backend_for(redis.url).connect() as connection:
        for request in Request("w"), Request("w", changes=changes):
            await connection.exchange("r", request)
            assert min(redis.command("TTL", key) for key in redis.command("KEYS", "*")) > 0
    assert redis.command("ZCOUNT", "actorcache:v1:{r}:journal", 0, "+inf") == JOURNAL
