import os
import sys
from pathlib import Path


def command(upstream: list[str], folder: Path) -> list[str]:
    return [sys.executable, "-m", __name__, *upstream]


if __name__ == "__main__":
    # FastMCP reads this on import; without it, it asks the network for a newer version.
    os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"

    from fastmcp.client.transports import StdioTransport
    from fastmcp.server import create_proxy
    from fastmcp.server.middleware.caching import ResponseCachingMiddleware

    proxy = create_proxy(StdioTransport(sys.argv[1], sys.argv[2:]))
    proxy.add_middleware(ResponseCachingMiddleware())
    proxy.run(show_banner=False, log_level="WARNING")
