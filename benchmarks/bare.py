"""The least that any broker must do: copy from a socket to a file, or from a file to a socket.

A client opens with a line of its wish and the size of one exchange. This server parses and checks nothing.
"""

import os
import socket
import sys
from pathlib import Path

ANSWER = bytes(64)


def copy_to_file(client, path, size):
    buffer = bytearray(size)
    with path.open("wb", buffering=0) as file:
        while client.recv_into(buffer, 0, socket.MSG_WAITALL) == size:
            file.write(buffer)
            client.sendall(ANSWER)


def send_from_file(client, path, size):
    with path.open("rb") as file:
        position, file_size = 0, path.stat().st_size
        while client.recv(4096):
            client.sendall(ANSWER, socket.MSG_MORE)
            end = position + size
            while position < end:
                position += os.sendfile(client.fileno(), file.fileno(), position, end - position)
            position %= file_size


def serve(port, directory):
    with socket.create_server(("127.0.0.1", port)) as listener:
        print("ready", flush=True)
        while True:
            with listener.accept()[0] as client:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
                wish, size = client.recv(64).decode().split()
                client.sendall(ANSWER)
                work = copy_to_file if wish == "produce" else send_from_file
                work(client, directory / wish, int(size))


if __name__ == "__main__":
    serve(int(sys.argv[1]), Path(sys.argv[2]))
