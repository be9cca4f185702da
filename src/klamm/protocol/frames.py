"""What surrounds a message on a connection: a four-byte length, and a header. Compiled."""

from typing import Any, Final

from librt.strings import write_i16_be, write_i32_be

from klamm.errors import UnsupportedVersion
from klamm.protocol.codec import Chunk, Plan, Reader, Writer, plan_for
from klamm.protocol.schema import Api

API_VERSIONS_KEY: Final = 18


class RequestHeader:
    """The part of a request that every version shares. Reading it leaves `reader` just after it."""

    def __init__(self, reader: Reader) -> None:
        self.api_key: int = reader.int16()
        self.version: int = reader.int16()
        self.correlation_id: int = reader.int32()
        size = reader.int16()
        self.client_id = reader.text(size) if size > 0 else ""


class Exchange:
    """Frames the requests and responses of one version of one API."""

    def __init__(self, api: Api[Any, Any], version: int) -> None:
        self._key = api.key
        self._version = version
        self._request = plan_for(api.request, version)
        self._response = plan_for(api.response, version)
        # A client must be able to read an ApiVersions response before it knows the broker's versions.
        self._tagged_response_header = self._response.flexible and api.key != API_VERSIONS_KEY

    def write_request(self, request: Any, correlation_id: int, client_id: str) -> list[Chunk]:
        writer = _start_frame()
        name = client_id.encode()
        write_i16_be(writer.out, self._key)
        write_i16_be(writer.out, self._version)
        write_i32_be(writer.out, correlation_id)
        write_i16_be(writer.out, len(name))
        writer.out.write(name)
        return _finish_frame(writer, self._request.flexible, self._request, request)

    def read_request(self, reader: Reader) -> Any:
        """Read what follows the `RequestHeader`."""
        if self._request.flexible:
            reader.tagged_fields([], [])
        return reader.struct(self._request)

    def write_response(self, response: Any, correlation_id: int) -> list[Chunk]:
        writer = _start_frame()
        write_i32_be(writer.out, correlation_id)
        return _finish_frame(writer, self._tagged_response_header, self._response, response)

    def read_response(self, reader: Reader) -> Any:
        """Read what follows the correlation id."""
        if self._tagged_response_header:
            reader.tagged_fields([], [])
        if self._key == API_VERSIONS_KEY:
            start = reader.at
            refused = reader.int16() == UnsupportedVersion.code
            reader.at = start
            # A broker that lacks the version that was asked for says so in version 0.
            if refused:
                return reader.struct(plan_for(self._response.struct, 0))
        return reader.struct(self._response)


_exchanges: Final[dict[int, Exchange]] = {}


def exchange_for(api: Api[Any, Any], version: int) -> Exchange:
    """Raises ProtocolError if the API has no such version."""
    key: int = api.key
    exchange = _exchanges.get(version << 16 | key)
    if exchange is None:
        exchange = _exchanges[version << 16 | key] = Exchange(api, version)
    return exchange


def _start_frame() -> Writer:
    writer = Writer()
    write_i32_be(writer.out, 0)
    return writer


def _finish_frame(writer: Writer, tagged_header: bool, plan: Plan, message: Any) -> list[Chunk]:
    if tagged_header:
        writer.varint(0)
    writer.struct(plan, message)
    size = int(writer.size()) - 4
    for index in range(4):
        writer.head[index] = size >> (24 - 8 * index) & 0xFF
    return writer.chunks()
