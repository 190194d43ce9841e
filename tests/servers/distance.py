"""A relay on loopback that makes a server seem far away."""

import queue
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress


@contextmanager
def far_away(port, round_trip):
    """Yields another port, which leads to this one. `round_trip` is in seconds."""

    def deliver(chunks, target):
        with suppress(OSError):
            for due, chunk in iter(chunks.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                target.sendall(chunk)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def carry(source, target):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        chunks = queue.SimpleQueue()
        (sender := threading.Thread(target=deliver, args=[chunks, target], daemon=True)).start()
        with suppress(OSError):
            while chunk := source.recv(2**20):
                chunks.put((time.monotonic() + round_trip / 2, chunk))
        chunks.put(None)
        sender.join()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=carry, args=[server, self.request], daemon=True).start()
                carry(self.request, server)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield relay.server_address[1]
        finally:
            relay.shutdown()
