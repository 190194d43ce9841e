"""An MCP server on a free port, which it prints. Each answer has the number of its run."""

import itertools
import socket
import sys

import anyio
import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import Response

server = MCPServer("upstream", log_level="ERROR")
runs = itertools.count(1)


@server.tool()
async def web_search(query: str) -> str:
    return f"{query} {next(runs)}"


@server.tool()
async def save(seconds: float) -> str:
    await anyio.sleep(seconds)
    return "saved"


def sessions_only(app):
    """Refuses the stateless revision, as an older server does."""

    async def older(scope, receive, send):
        stateless = (b"mcp-protocol-version", b"2026-07-28") in scope.get("headers", ())
        await (Response(status_code=400) if stateless else app)(scope, receive, send)

    return older


if __name__ == "__main__":
    app = server.streamable_http_app()
    if sys.argv[1] == "sessions":
        app = sessions_only(app)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}/mcp", file=sys.stderr)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
