import os
import sys
from pathlib import Path

from bench.listening import serve


def command(upstream: list[str], folder: Path) -> list[str]:
    return [sys.executable, "-m", __name__, *upstream]


def http_command(url: str) -> list[str]:
    return [sys.executable, "-m", __name__, "--url", url]


if __name__ == "__main__":
    # FastMCP reads this on import; without it, it asks the network for a newer version.
    os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"

    from fastmcp.client.transports import StdioTransport, StreamableHttpTransport
    from fastmcp.server import create_proxy
    from fastmcp.server.middleware.caching import ResponseCachingMiddleware

    over_http = sys.argv[1] == "--url"
    proxy = create_proxy(
        StreamableHttpTransport(sys.argv[2])
        if over_http
        else StdioTransport(sys.argv[1], sys.argv[2:])
    )
    proxy.add_middleware(ResponseCachingMiddleware())
    if over_http:
        serve(proxy.http_app(json_response=True))
    else:
        proxy.run(show_banner=False, log_level="WARNING")
