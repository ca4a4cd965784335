"""A local socket that leads to one vetted endpoint, for a runner that may not open network connections.

The relay only copies bytes. TLS runs through it, from the runner to the endpoint.
"""

import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from seepage.errors import InputError
from store.settings import Settings
from workers.guard import vetted_addresses

CONNECT_SECONDS = 10


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    block_on_close = False
    request_queue_size = 256


@contextmanager
def relay_to(url: str, settings: Settings) -> Iterator[Path]:
    vetted_addresses(url, settings.allowed_hosts)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(InputError):
                _join(self.request, vetted_addresses(url, settings.allowed_hosts))

    # Not in the job's folder, since a socket's path is limited to about 100 characters.
    with tempfile.TemporaryDirectory() as folder, _Server(f"{folder}/relay", Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield Path(folder, "relay")
        finally:
            server.shutdown()


def _join(near: socket.socket, addresses: list[tuple[str, int]]) -> None:
    for address in addresses:
        try:
            far = socket.create_connection(address, CONNECT_SECONDS)
        except OSError:
            continue
        with far:
            far.settimeout(None)
            far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            outward = threading.Thread(target=_copy, args=[near, far, socket.SHUT_RDWR], daemon=True)
            outward.start()
            _copy(far, near, socket.SHUT_WR)
            outward.join()
        return


def _copy(source: socket.socket, sink: socket.socket, ending: int) -> None:
    while chunk := _read(source):
        # A server may refuse a request before it has read it all. Its reply must still get through.
        with suppress(OSError):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(ending)


def _read(source: socket.socket) -> bytes:
    try:
        return source.recv(2**18)
    except OSError:
        return b""
