"""The least that any broker must do for a fetch: answer with a header and a stretch of a file."""

import os
import socket
import sys

HEADER = bytes(64)


def serve(listener, file, chunk_bytes):
    size = os.fstat(file).st_size
    while True:
        with listener.accept()[0] as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if sys.platform == "linux":
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
            position = 0
            while client.recv(4096):
                client.sendall(HEADER, getattr(socket, "MSG_MORE", 0))
                end = position + chunk_bytes
                while position < end:
                    position += os.sendfile(client.fileno(), file, position, end - position)
                position %= size


if __name__ == "__main__":
    listener, file, chunk_bytes = map(int, sys.argv[1:])
    serve(socket.socket(fileno=listener), file, chunk_bytes)
