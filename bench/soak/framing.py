"""Just enough HTTP/1.1 for both ends. A library would use the CPU time meant for the proxies."""

from asyncio import StreamReader


def head(first_line: str, headers: dict[str, object]) -> bytes:
    lines = [first_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode()


async def read(reader: StreamReader) -> tuple[list[str], dict[str, str], bytes]:
    """The words of the first line, the headers and the body."""
    first_line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
    body = await reader.readexactly(int(headers.get("content-length", 0)))
    if headers.get("transfer-encoding") == "chunked":
        while size := int(await reader.readuntil(b"\r\n"), 16):
            body += (await reader.readexactly(size + 2))[:-2]
        await reader.readexactly(2)
    return first_line.split(), headers, body
