"""A small tool gateway on trio, with the cache in its two hooks.

    python examples/trio_gateway.py [PORT]

It listens on loopback. Send it one JSON object a line, and it answers each with one:

    {"user": "ann", "tool": "get_note", "arguments": {"name": "todo"}}

It takes the user's word for who they are. A real gateway authenticates them first.
"""

import json
import sys
from functools import partial
from typing import Any

import trio

from actorcache import Caller, Config, Hit, ToolCache

CONFIG = Config(
    cacheable_tools=[{"name": "get_note", "ttl_seconds": 60, "tags": ["note:{name}"]}],
    writing_tools=[{"name": "put_note", "invalidates": ["note:{name}"]}],
    metrics={"interval": 0.25},
)
NOTES: dict[str, str] = {}


async def get_note(name: str) -> str:
    await trio.sleep(0.01)  # A real tool is somewhere else.
    return NOTES[name]


async def put_note(name: str, text: str) -> str:
    NOTES[name] = text
    return "saved"


TOOLS = {"get_note": get_note, "put_note": put_note}


async def invoke(cache: ToolCache, user: str, tool: str, arguments: dict[str, Any]) -> Any:
    # The hook before a call. Writes go through it too, so that they can invalidate.
    found = await cache.lookup(tool, arguments, caller=Caller(user=user))
    if isinstance(found, Hit):
        if found.refresh is None:
            return {"result": found.result, "cached": True}
        found = found.refresh  # The entry is due to be renewed or checked, and this call does it.
    try:
        result = await TOOLS[tool](**arguments)
    except BaseException:
        if stale := await cache.abandon(found):
            return {"result": stale.result, "cached": True}
        raise
    # The hook after it.
    await cache.store(found, result)
    return {"result": result, "cached": False}


async def serve(cache: ToolCache, stream: trio.SocketStream) -> None:
    pending = b""
    try:
        async for data in stream:
            *lines, pending = (pending + data).split(b"\n")
            if len(pending) > 2**16:
                return
            for line in lines:
                try:
                    answer = await invoke(cache, **json.loads(line))
                except Exception as error:
                    answer = {"error": repr(error)}
                await stream.send_all(json.dumps(answer).encode() + b"\n")
    except trio.BrokenResourceError:  # The client has gone; the others go on.
        pass


async def report(cache: ToolCache) -> None:
    calls = 0
    async with cache.subscribe() as snapshots:
        async for snapshot in snapshots:
            if snapshot.calls != calls:
                calls = snapshot.calls
                print(f"calls={calls} hits={snapshot.hits} entries={snapshot.entries}", flush=True)


async def main(port: int) -> None:
    async with ToolCache(CONFIG) as cache, trio.open_nursery() as nursery:
        nursery.start_soon(report, cache)
        listen = partial(trio.serve_tcp, partial(serve, cache), port, host="127.0.0.1")
        [listener] = await nursery.start(listen)
        print(f"listening on 127.0.0.1:{listener.socket.getsockname()[1]}", flush=True)


if __name__ == "__main__":
    try:
        trio.run(main, int(sys.argv[1]) if sys.argv[1:] else 0)
    except* KeyboardInterrupt:
        pass
