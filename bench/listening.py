"""HTTP servers as processes on loopback, each of which says on stderr where it listens."""

import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PATIENCE = 60


def serve(app: Any) -> None:
    # Imported here, so that it does not count in the start-up of the same servers on stdio.
    import uvicorn

    # With the protocol named, asyncio turns Nagle's algorithm off on the accepted sockets.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}/mcp", file=sys.stderr)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


@contextmanager
def listening(argv: list[str]) -> Iterator[str]:
    """Start a server and give its URL."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "stderr")
        with log.open("wb") as stderr:
            process = subprocess.Popen(argv, stderr=stderr, cwd=Path(__file__).parent.parent)
        try:
            deadline = time.monotonic() + PATIENCE
            while not (found := re.search(r"listening on (http\S+)\s", log.read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("the server did not start")
                time.sleep(0.05)
            yield found[1]
        except Exception as error:
            error.add_note(f"{' '.join(argv)} said:\n{log.read_text()[-2000:]}")
            raise
        finally:
            process.kill()
            process.wait()
