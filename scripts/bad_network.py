"""A relay on the loopback that cuts and stalls connections at random."""

import random
import select
import socket
import socketserver
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

CUT_HANDSHAKE, STALLED_HANDSHAKE = 0.1, 0.05
"""Probabilities for each connection."""
CUT = 0.001
"""Probability for each piece of data, so that cuts come in mid-request."""
STALL_SECONDS = 10


@contextmanager
def bad_network(target_port: int, seed: int, events: Counter[str]) -> Iterator[int]:
    """Yield the port that leads to `target_port`, and count the mishaps in `events`."""
    rng = random.Random(seed)

    def relay(near: socket.socket) -> None:
        if (draw := rng.random()) < CUT_HANDSHAKE + STALLED_HANDSHAKE:
            stalls = draw < STALLED_HANDSHAKE
            events["stalled_handshakes" if stalls else "cut_handshakes"] += 1
            near.recv(2**16)
            time.sleep(STALL_SECONDS * stalls)
            return
        with socket.create_connection(("127.0.0.1", target_port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select([near, far], [], [])[0]:
                    if not (data := source.recv(2**16)):
                        return
                    if rng.random() < CUT:
                        events["cut_connections"] += 1
                        return
                    (far if source is near else near).sendall(data)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError):
                relay(self.request)

    class Relay(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 128

    with Relay(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
