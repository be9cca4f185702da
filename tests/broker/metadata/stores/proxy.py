"""Stands between a handle and one member of a store, to lose what passes between them."""

import asyncio
from contextlib import suppress

from klamm.net.address import Address
from tests.support.process import LOOPBACK


class Proxy:
    def __init__(self, member):
        self.drops_requests = False
        self.drops_answers = False
        # Answers are dropped from the moment that a request holds these bytes.
        self.trigger = None
        self.connections = 0
        self._member = member
        self._tasks = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, LOOPBACK, 0)
        self.address = Address(*self._server.sockets[0].getsockname())
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def isolate(self):
        self.drops_requests = self.drops_answers = True

    def heal(self):
        self.drops_requests = self.drops_answers = False
        self.trigger = None

    def _relay(self, *client):
        self._tasks.append(asyncio.create_task(self._connect(*client)))

    async def _connect(self, from_client, to_client):
        from_member, to_member = await asyncio.open_connection(*self._member)
        self.connections += 1
        try:
            await asyncio.gather(
                self._pass(from_client, to_member, is_request=True),
                self._pass(from_member, to_client, is_request=False),
            )
        finally:
            self.connections -= 1

    async def _pass(self, reader, writer, is_request):
        # A stream with a piece missing would make no sense, so what has lost anything loses all the rest.
        is_cut = False
        try:
            with suppress(ConnectionError):
                while data := await reader.read(65536):
                    if is_request and self.trigger and self.trigger in data:
                        self.drops_answers = True
                    is_cut = is_cut or (self.drops_requests if is_request else self.drops_answers)
                    if not (is_cut or writer.is_closing()):
                        writer.write(data)
        finally:
            writer.close()
