"""A stdio server that no profile knows. It needs only the standard library, to start quickly."""

import json
import sys
import time
from pathlib import Path

counted = []
READS = {
    "steady": lambda: "the same",
    "clock": lambda: str(time.time()),
    "counter": lambda: str(len(counted)),
    "cat": lambda paths: "".join(Path(path).read_text() for path in paths),
}
TOOLS = READS | {"count": lambda: str(counted.append(1))}


def answer(method, params):
    if method == "initialize":
        about = {"name": "unknown", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": about}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": TOOLS[params["name"]](**params["arguments"])}]}
    schema = {"type": "object", "properties": {"paths": {}}}
    tools = [
        {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": name in READS}}
        for name in TOOLS
    ]
    return {"tools": tools}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
