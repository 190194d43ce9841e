"""The real gateway. It is slow to start, so one test takes it through every check."""

import sys

import pytest
import yaml

from tests.contextforge.deployment import ADMIN, ROOT, Deployment

BOB = "bob@example.com"


@pytest.mark.skipif(
    sys.version_info[:2] not in ((3, 12), (3, 13)), reason="the gateway needs Python 3.12 or 3.13"
)
@pytest.mark.timeout(300)
def test_the_gateway_works_with_the_plugin_and_with_the_proxy_as_its_upstream(tmp_path):
    plugins = yaml.safe_load((ROOT / "examples/plugin-config.yaml").read_text())
    plugin = plugins["plugins"][0]
    plugin["conditions"] = [{"tool_names": ["direct-web-search"]}]
    plugin["config"]["cacheable_tools"][0]["stale_if_error"] = "1h"
    plugin["config"]["writing_tools"] = [{"name": "save", "invalidates": ["tool:web_*"]}]
    plugin["config"]["metrics"] = {"log_cache_operations": True}
    (tmp_path / "sessions.yaml").write_text("ignore_headers: [Mcp-Session-Id]")

    with Deployment(tmp_path) as site:
        site.start_gateway(plugins)
        direct, stateless, sessions = map(site.upstream, ("stateless", "stateless", "sessions"))
        cache = "--cache", "web_search"
        upstreams = {
            "direct": direct,
            "proxy": site.proxy(stateless, *cache),
            "apart": site.proxy(sessions, *cache),
            "joined": site.proxy(sessions, *cache, "--config", str(tmp_path / "sessions.yaml")),
        }
        site.wait_for_gateway()
        site.add_user(BOB)
        for name, server in upstreams.items():
            site.register(name, server)

        hits_are_reported_and_users_are_apart(site)
        ten_equal_calls_reach_the_tool_once_for_each_user(site, "proxy-web-search")
        a_session_for_each_call_defeats_hits_and_is_named(site, upstreams["apart"])
        ten_equal_calls_reach_the_tool_once_for_each_user(site, "joined-web-search")
        assert site.logged("hit tool=") == 1, "`tool_names` keeps the plugin to one tool"
        direct.stop()
        each_user_gets_its_own_last_answer_while_the_upstream_is_down(site)
        a_write_that_times_out_is_in_doubt_and_leaves_no_stale_answer(site)


def hits_are_reported_and_users_are_apart(site):
    assert site.call("direct-web-search", query="trio") == "trio 1"
    assert site.call("direct-web-search", BOB, query="trio") == "trio 2"
    assert site.logged("hit tool=") == 0
    assert site.call("direct-web-search", query="trio") == "trio 3"
    assert site.logged("hit tool=") == 1


def each_user_gets_its_own_last_answer_while_the_upstream_is_down(site):
    assert site.call("direct-web-search", query="old") is None
    assert site.call("direct-web-search", query="trio") == "trio 3"
    assert site.call("direct-web-search", BOB, query="trio") == "trio 2"


def a_write_that_times_out_is_in_doubt_and_leaves_no_stale_answer(site):
    assert site.call("proxy-save", seconds=3600) is None
    assert site.logged("ending='Unknown'") == 1
    assert site.call("direct-web-search", query="trio") is None


def ten_equal_calls_reach_the_tool_once_for_each_user(site, tool):
    (first,) = {site.call(tool, ADMIN, query="trio") for _ in range(10)}
    (second,) = {site.call(tool, BOB, query="trio") for _ in range(2)}
    assert int(second.split()[1]) == int(first.split()[1]) + 1
    assert site.call(tool, ADMIN, query="trio") == first


def a_session_for_each_call_defeats_hits_and_is_named(site, proxy):
    assert len({site.call("apart-web-search", query="trio") for _ in range(4)}) == 4
    assert "mcp-session-id" in proxy.log.read_text()
