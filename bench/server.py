"""The upstream: an SDK server whose answers say how often their query has run."""

import sys
from collections import Counter

import anyio
from mcp.server import MCPServer

from bench.listening import serve
from bench.workload import TOOL, text

LATENCY = 0.1
server = MCPServer("bench", log_level="WARNING")
runs: Counter[str] = Counter()


# Async, and without a second, structured copy of the text: the SDK at its fastest.
@server.tool(name=TOOL, structured_output=False)
async def search(query: str) -> str:
    if "--remote" in sys.argv:
        await anyio.sleep(LATENCY)
    runs[query] += 1
    return text(f"{query}, run {runs[query]}")


if __name__ == "__main__":
    if "--http" in sys.argv:
        serve(server.streamable_http_app(json_response=True))
    else:
        server.run()
