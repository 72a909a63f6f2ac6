"""A TCP proxy on a free port that resets its connection at given byte offsets. Also used by tests."""

import socket
import socketserver
import struct
import threading
from collections.abc import Iterable
from contextlib import suppress
from selectors import EVENT_READ, DefaultSelector
from typing import Self


class DisconnectingProxy(socketserver.ThreadingTCPServer):
    """`disconnect_offsets` count the bytes forwarded to the server, over all connections."""

    daemon_threads = True

    def __init__(self, server_port: int, disconnect_offsets: Iterable[int] = ()) -> None:
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.server_port = server_port
        self.remaining_offsets = sorted(disconnect_offsets)
        self.sent_bytes = 0

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _ProxyHandler(socketserver.BaseRequestHandler):
    server: DisconnectingProxy

    def handle(self) -> None:
        proxy, client_socket = self.server, self.request
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", proxy.server_port)) as server_socket,
            DefaultSelector() as selector,
        ):
            for source, destination in ((client_socket, server_socket), (server_socket, client_socket)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, EVENT_READ, (source, destination))
            while True:
                source, destination = selector.select()[0][0].data
                if not (data := source.recv(2**18)):
                    return
                if source is client_socket:
                    if proxy.remaining_offsets and proxy.sent_bytes + len(data) >= proxy.remaining_offsets[0]:
                        server_socket.sendall(data[: proxy.remaining_offsets[0] - proxy.sent_bytes])
                        proxy.sent_bytes = proxy.remaining_offsets.pop(0)
                        # With a zero linger time, close() resets the connection and discards data in flight.
                        client_socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                        client_socket.close()
                        return
                    proxy.sent_bytes += len(data)
                destination.sendall(data)
