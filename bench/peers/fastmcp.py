import os
import sys
from pathlib import Path

from bench.listening import serve


def command(upstream: list[str], folder: Path) -> list[str]:
    return [sys.executable, "-m", __name__, *upstream]


def caching_only(tools: list[str], upstream: list[str]) -> list[str]:
    """By default it caches every tool, writes too."""
    return [sys.executable, "-m", __name__, "--tools", ",".join(tools), *upstream]


def http_command(url: str) -> list[str]:
    return [sys.executable, "-m", __name__, "--url", url]


if __name__ == "__main__":
    # FastMCP reads this on import; without it, it asks the network for a newer version.
    os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"

    from fastmcp.client.transports import StdioTransport, StreamableHttpTransport
    from fastmcp.server import create_proxy
    from fastmcp.server.middleware.caching import ResponseCachingMiddleware

    settings = {}
    if sys.argv[1] == "--tools":
        settings = {"call_tool_settings": {"included_tools": sys.argv[2].split(",")}}
        del sys.argv[1:3]
    over_http = sys.argv[1] == "--url"
    proxy = create_proxy(
        StreamableHttpTransport(sys.argv[2])
        if over_http
        else StdioTransport(sys.argv[1], sys.argv[2:], env=dict(os.environ))
    )
    proxy.add_middleware(ResponseCachingMiddleware(**settings))
    if over_http:
        serve(proxy.http_app(json_response=True))
    else:
        proxy.run(show_banner=False, log_level="WARNING")
