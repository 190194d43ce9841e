import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mcp import Client
from mcp.server.caching import CacheHint
from mcp.server.mcpserver import MCPServer

from actorcache import Caller
from actorcache.prompt.content import Binary, SkillError, Text
from actorcache.prompt.resources import FileResource, HttpResource, McpResource, MemoryResource
from actorcache.rules import validators

ANN, BOB = Caller(user="ann"), Caller(user="bob")


async def test_content_knows_its_kind_and_size():
    text, blob = await MemoryResource("é").read(), await MemoryResource(Binary("a/b", b"1")).read()
    assert (text.as_text(), text.is_binary, text.size_bytes) == ("é", False, 2)
    assert (blob.as_text(), blob.is_binary, blob.size_bytes) == (None, True, 1)


async def test_a_file_is_kept_for_each_caller_until_it_changes(make, tmp_path, monkeypatch):
    monkeypatch.setattr(validators, "time_ns", lambda: time.time_ns() + 10**10)
    cache = await make()
    (tmp_path / "a").write_text("old")
    file = FileResource(tmp_path, "a", cache=cache)
    assert [await file.read(who) for who in (ANN, ANN, BOB)] == [Text("old")] * 3
    assert (await cache.snapshot()).hits == 1
    assert await cache.invalidate(tool="skill_resource", user="bob") == 1
    (tmp_path / "a").write_text("newer")
    assert await file.read(ANN) == Text("newer")


async def test_a_change_within_one_timestamp_tick_is_seen(make, tmp_path):
    file = FileResource(tmp_path, "a", cache=await make())
    for text in ("one", "two"):
        (tmp_path / "a").write_text(text)
        os.utime(tmp_path / "a", (1, 1))
        assert await file.read() == Text(text)


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        site, body = self.server, self.server.body
        headers = {"ETag": f'"{body.hex()}"', "Set-Cookie": "id=1"} | {
            "/moved": {"Location": "/"},
            "/loop": {"Location": "/loop"},
            "/away": {"Location": f"http://localhost:{site.server_port}/"},
            "/private": {"Cache-Control": "no-store"},
            "/zipped": {"Content-Encoding": "gzip"},
        }.get(self.path, {})
        status = 304 if self.headers["If-None-Match"] == headers["ETag"] else 200
        status = 302 if "Location" in headers else 404 if self.path == "/gone" else status
        site.seen.append((status, self.headers["Cookie"]))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (1000 if self.path == "/big" else status == 200))

    def log_message(self, *args):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        site.body, site.seen, site.url = b"old", [], f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        yield site
        site.shutdown()


async def test_http_revalidates_for_each_caller_and_keeps_no_cookie(make, site):
    page = HttpResource(site.url, cache=await make())
    assert [await page.read(who) for who in (ANN, ANN, BOB)] == [Text("old")] * 3
    site.body = b"new"
    assert [await page.read(ANN), await page.read(ANN)] == [Text("new")] * 2
    assert site.seen == [(status, None) for status in (200, 304, 200, 200, 304)]


@pytest.mark.parametrize(("path", "last"), [("/moved", 304), ("/private", 200)])
async def test_http_follows_a_local_redirect_and_obeys_no_store(make, site, path, last):
    page = HttpResource(site.url + path, cache=await make())
    assert [await page.read(), await page.read()] == [Text("old")] * 2
    assert site.seen[-1][0] == last


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("/away", "another host"),
        ("/loop", "more than 5"),
        ("/gone", "HTTP 404"),
        ("/big", "limit of 100 bytes"),
        ("/zipped", "compressed"),
    ],
)
async def test_http_says_why_it_refuses(make, site, path, why):
    with pytest.raises(SkillError, match=why):
        await HttpResource(site.url + path, cache=await make(), max_bytes=100).read()


@pytest.mark.parametrize(("ttl_ms", "expected"), [(5000, "1123"), (0, "1234")])
async def test_mcp_follows_ttl_ms_for_each_caller(make, clock, ttl_ms, expected):
    server = MCPServer("s", cache_hints={"resources/read": CacheHint(ttl_ms=ttl_ms)})
    counts = iter("1234")

    @server.resource("x://count")
    def count() -> str:
        return next(counts)

    @server.resource("x://logo", mime_type="image/png")
    def logo() -> bytes:
        return b"\x89\0"

    cache = await make()
    async with Client(server) as client:
        resource = McpResource(client, "x://count", cache=cache)
        seen = [await resource.read(who) for who in (ANN, ANN, BOB)]
        clock.now += 5
        assert [*seen, await resource.read(ANN)] == list(map(Text, expected))
        image = McpResource(client, "x://logo", cache=cache)
        assert [await image.read(), await image.read()] == [Binary("image/png", b"\x89\0")] * 2
        with pytest.raises(SkillError, match="no resource"):
            await McpResource(client, "x://none").read()
        with pytest.raises(SkillError, match="limit"):
            await McpResource(client, "x://logo", max_bytes=1).read()
