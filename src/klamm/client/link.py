"""One connection to one broker, and the API versions that both ends speak."""

import asyncio
import math
from functools import partial
from typing import Any, Final, Self

from klamm import __version__
from klamm.client.options import ClientOptions
from klamm.client.retry import check
from klamm.errors import NetworkError, UnsupportedVersion
from klamm.net.address import Address
from klamm.net.channel import Channel
from klamm.net.dial import Security, dial
from klamm.net.network import Network
from klamm.protocol.messages import api_versions
from klamm.protocol.schema import NEVER, Api, RequestT, ResponseT

# The first that carries features. Kafka has had it since 2.4.
_API_VERSIONS_VERSION: Final = 3
# A broker with this ApiVersions answers at once when it throttles. An older one has waited itself (KIP-219).
_CLIENTS_WAIT_SINCE: Final = 2
_FULL_SOCKET_SECONDS: Final = 0.002


class Link:
    def __init__(self, channel: Channel, name: str, request_timeout: float) -> None:
        # The cluster's finalized features, such as "transaction.version", when the link was opened.
        self.features: dict[str, int] = {}
        self._channel = channel
        self._name = name
        self._request_timeout = request_timeout
        self._versions: dict[int, range] = {}
        self._why_closed = ""
        self.has_answered = False
        self._throttled_until = -math.inf

    @classmethod
    async def open(
        cls, network: Network, address: Address, options: ClientOptions, security: Security
    ) -> Self:
        """Connect, shake hands and log in. Raises what `dial` does."""
        channel = await dial(network, address, options["client_id"], security)
        link = cls(channel, str(address), options["request_timeout_ms"] / 1000)
        try:
            await link._learn_versions()
        except BaseException:
            link.close()
            raise
        return link

    async def _learn_versions(self) -> None:
        request = api_versions.ApiVersionsRequest("klamm", __version__)
        response = await self._channel.send(api_versions.API, _API_VERSIONS_VERSION, request)
        if response.error_code == UnsupportedVersion.code:
            response = await self._channel.send(api_versions.API, 0, request)
        check(response.error_code, f"Asking {self._name} for its API versions")
        self._versions = {
            api.api_key: range(api.min_version, api.max_version + 1) for api in response.api_keys
        }
        self.features = {feature.name: feature.max_version_level for feature in response.finalized_features}

    @property
    def is_closed(self) -> bool:
        return self._channel.is_closed

    @property
    def was_turned_away(self) -> bool:
        """Whether the broker told its versions and then hung up, as one does that waits for a login."""
        return self.is_closed and not (self.has_answered or self._why_closed)

    def supports(self, api: Api[Any, Any], version: int = 0) -> bool:
        """Whether the broker has this version of the API, or a later one."""
        return self._versions.get(api.key, range(0)).stop > version

    def version(self, api: Api[Any, Any], min_version: int = 0, max_version: int = NEVER) -> int:
        """The highest version that both ends speak, within the caller's limits."""
        theirs = self._versions.get(api.key, range(0))
        lowest = max(api.versions.start, min_version)
        highest = min(api.versions.stop - 1, max_version)
        version = min(highest, theirs.stop - 1)
        if version < max(lowest, theirs.start):
            has = f"versions {theirs.start} to {theirs.stop - 1}" if theirs else "no version"
            raise UnsupportedVersion(
                f"The broker at {self._name} has {has} of {api.name}, and this call needs one from "
                f"{lowest} to {highest}."
            )
        return version

    def send(
        self, api: Api[RequestT, ResponseT], version: int, request: RequestT, timeout: float | None = None
    ) -> asyncio.Future[ResponseT]:
        """Requests leave in the order of these calls. The future fails with NetworkError or not at all.

        `timeout` is in seconds, and `request_timeout_ms` by default. Responses come in order, so a late one
        holds up all that follow: it closes the link, even if its caller has stopped waiting. The time
        for which the broker throttles the link does not count.
        """
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[ResponseT] = loop.create_future()
        if self.is_closed:
            answer.set_exception(NetworkError(f"The connection to {self._name} is closed."))
            return answer
        seconds = self._request_timeout if timeout is None else timeout
        response = self._channel.send(api, version, request)
        timer = loop.call_later(seconds, self._time_out, api, response, seconds)
        response.add_done_callback(partial(self._pass_on, api, timer, answer))
        return answer

    def post(self, api: Api[RequestT, Any], version: int, request: RequestT) -> asyncio.Future[None]:
        """Like `send`, for a request that gets no response. The future is done when the socket has it all."""
        loop = asyncio.get_running_loop()
        taken: asyncio.Future[None] = loop.create_future()
        deadline = loop.time() + self._request_timeout

        def look() -> None:
            if loop.time() >= max(deadline, self._throttled_until + self._request_timeout):
                self.close(f"The broker took no data for {self._request_timeout:g} s.")
            if self.is_closed:
                why = self._why_closed or "The connection was closed."
                taken.set_exception(NetworkError(f"{api.name} to {self._name} failed. {why}"))
            elif self._channel.has_unsent:
                loop.call_later(_FULL_SOCKET_SECONDS, look)
            else:
                taken.set_result(None)

        if not self.is_closed:
            self._channel.post(api, version, request)
        loop.call_soon(look)
        return taken

    def _time_out(self, api: Api[Any, Any], response: asyncio.Future[Any], seconds: float) -> None:
        if response.done():
            return
        loop = asyncio.get_running_loop()
        if (left := self._throttled_until + seconds - loop.time()) > 0:
            loop.call_later(left, self._time_out, api, response, seconds)
        else:
            self.close(f"No answer to {api.name} came in {seconds:g} s.")

    def _obey_throttle(self, milliseconds: int) -> None:
        if milliseconds > 0 and self.supports(api_versions.API, _CLIENTS_WAIT_SINCE):
            now = asyncio.get_running_loop().time()
            self._throttled_until = max(self._throttled_until, now + milliseconds / 1000)
            self._channel.pause(self._throttled_until - now)

    def _pass_on(
        self,
        api: Api[Any, ResponseT],
        timer: asyncio.TimerHandle,
        answer: asyncio.Future[ResponseT],
        response: asyncio.Future[ResponseT],
    ) -> None:
        timer.cancel()
        error = response.exception()
        if error is None:
            self.has_answered = True
            self._obey_throttle(getattr(response.result(), "throttle_time_ms", 0))
        if answer.done():
            return
        if error is None:
            answer.set_result(response.result())
        else:
            answer.set_exception(
                NetworkError(f"{api.name} to {self._name} failed. {self._why_closed or error}")
            )

    def close(self, why: str = "") -> None:
        if not self.is_closed:
            self._why_closed = why
            self._channel.close()
