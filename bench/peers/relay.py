"""The floor for a proxy on anyio: it answers a repeated call from a dict, and keeps no promise."""

import os
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import anyio
import msgspec


class Message(msgspec.Struct):
    id: int | None = None
    method: str = ""
    params: msgspec.Raw = msgspec.Raw()
    result: msgspec.Raw = msgspec.Raw()


def command(upstream: list[str], folder: Path) -> list[str]:
    return [sys.executable, "-m", __name__, *upstream]


async def lines(fd: int) -> AsyncIterator[bytes]:
    rest = b""
    while True:
        await anyio.wait_readable(fd)
        if not (chunk := os.read(fd, 65536)):
            return
        *whole, rest = (rest + chunk).split(b"\n")
        for line in whole:
            yield line


async def relay(to_server: int, from_server: int) -> None:
    decode = msgspec.json.Decoder(Message).decode
    results: dict[bytes, bytes] = {}
    asked: dict[int | None, bytes] = {}

    async def answers() -> None:
        async for line in lines(from_server):
            message = decode(line)
            if key := asked.pop(message.id, None):
                results[key] = bytes(message.result)
            os.write(1, line + b"\n")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(answers)
        async for line in lines(0):
            message = decode(line)
            if message.method == "tools/call":
                key = bytes(message.params)
                if result := results.get(key):
                    os.write(1, b'{"jsonrpc":"2.0","id":%d,"result":%b}\n' % (message.id, result))
                    continue
                asked[message.id] = key
            os.write(to_server, line + b"\n")
        tasks.cancel_scope.cancel()


if __name__ == "__main__":
    with subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdin and server.stdout
        anyio.run(relay, server.stdin.fileno(), server.stdout.fileno())
