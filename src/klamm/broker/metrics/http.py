"""Just enough HTTP for scrapers and probes: one GET or HEAD on each connection.

It runs on the broker's own loop. A thread would contend for the GIL, and would call a hung broker live.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Final, NamedTuple

from klamm.errors import KlammError
from klamm.net.address import Address

# One more closes the oldest, so that idle connections cannot keep a probe out.
MAX_CONNECTIONS: Final = 16
MAX_REQUEST_BYTES: Final = 16 * 1024
CONNECTION_SECONDS: Final = 30.0

_REQUEST_LINE: Final = re.compile(rb"(\S+) ([^\s?]+)\S* HTTP/1\.[01]\r\n")


class Page(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


class HttpServer:
    def __init__(self, pages: Mapping[str, Callable[[], Awaitable[Page]]]) -> None:
        self._pages = pages
        self._connections: dict[asyncio.Task[None], asyncio.StreamWriter] = {}

    async def start(self, address: Address) -> Address:
        try:
            self._server = await asyncio.start_server(self._accept, *address, limit=MAX_REQUEST_BYTES)
        except (OSError, OverflowError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise KlammError(
                f"Cannot serve metrics on {address}: {reason}. Choose another --metrics."
            ) from None
        return address._replace(port=self._server.sockets[0].getsockname()[1])

    async def close(self) -> None:
        self._server.close()
        tasks = list(self._connections)
        for task in tasks:
            self._drop(task)
        await asyncio.gather(*tasks, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._connections) == MAX_CONNECTIONS:
            self._drop(next(iter(self._connections)))
        task = asyncio.create_task(self._serve(reader, writer))
        self._connections[task] = writer
        task.add_done_callback(self._drop)

    def _drop(self, task: "asyncio.Task[None]") -> None:
        if writer := self._connections.pop(task, None):
            writer.transport.abort()
            if not task.done():
                task.cancel()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            async with asyncio.timeout(CONNECTION_SECONDS):
                request = await reader.readuntil(b"\r\n\r\n")
                status, body, content_type = await self._answer(request)
                head = (
                    f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\n"
                    f"Content-Length: {len(body)}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
                )
                # The client may have given up meanwhile.
                if not writer.is_closing():
                    writer.writelines([head.encode(), b"" if request.startswith(b"HEAD ") else body])
                    writer.close()
                    await writer.wait_closed()

    async def _answer(self, request: bytes) -> Page:
        line = _REQUEST_LINE.match(request)
        if line is None:
            return Page(HTTPStatus.BAD_REQUEST, b"This port speaks HTTP/1.1.\n")
        page = self._pages.get(line[2].decode("latin-1"))
        if page is None:
            return Page(HTTPStatus.NOT_FOUND, f"There are only {', '.join(self._pages)}.\n".encode())
        if line[1] not in (b"GET", b"HEAD"):
            return Page(HTTPStatus.METHOD_NOT_ALLOWED, b"Use GET.\n")
        return await page()
