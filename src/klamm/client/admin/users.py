"""The users of the SCRAM mechanisms. Passwords are salted here, and never reach a broker."""

import secrets
from collections.abc import Iterable
from functools import partial
from typing import Final

from klamm.client.admin.core import AdminCore, Change, names
from klamm.client.admin.results import UserListing
from klamm.client.brokers import ANY
from klamm.client.retry import check
from klamm.client.security import check_login_text
from klamm.errors import ResourceNotFound
from klamm.net.sasl import MAX_STORED_ITERATIONS, MIN_ITERATIONS, SCRAM_BY_NUMBER, salt_password
from klamm.protocol.messages import alter_user_scram_credentials as alter
from klamm.protocol.messages import describe_user_scram_credentials as describe

_CODES: Final = {name: number for number, name in SCRAM_BY_NUMBER.items()}
_SALT_BYTES: Final = 32


class UserCalls(AdminCore):
    async def list_users(self, *, timeout: float | None = None) -> dict[str, UserListing]:
        """The SCRAM users, by name. Those of PLAIN are in the brokers' settings, and are not listed."""
        return await self._retry("listing users", self._deadline(timeout), partial(self._users, ANY, None))

    async def set_user_password(
        self,
        user: str,
        password: str,
        *,
        mechanisms: Iterable[str] = tuple(_CODES),
        iterations: int = MIN_ITERATIONS,
        timeout: float | None = None,
    ) -> None:
        """Create a user, or change the password. A mechanism that is not named keeps the one it has."""
        deadline, chosen = self._deadline(timeout), _checked(mechanisms)
        if not isinstance(password, str) or not password:
            raise ValueError("The password must be a string, and not empty.")
        check_login_text("The password", password)
        if not MIN_ITERATIONS <= iterations <= MAX_STORED_ITERATIONS:
            raise ValueError(
                f"iterations must be {MIN_ITERATIONS:,} to {MAX_STORED_ITERATIONS:,}, not {iterations:,}."
            )
        for mechanism in chosen:
            salt = secrets.token_bytes(_SALT_BYTES)
            salted = salt_password(mechanism, password, salt, iterations)
            upsertion = alter.ScramCredentialUpsertion(user, _CODES[mechanism], iterations, salt, salted)
            request = alter.AlterUserScramCredentialsRequest(upsertions=[upsertion])
            await self._alter_user(f"setting the {mechanism} password of {user!r}", request, deadline)
        await self._await_user(user, dict.fromkeys(chosen, iterations), deadline)

    async def delete_user(
        self,
        user: str,
        *,
        mechanisms: Iterable[str] = tuple(_CODES),
        missing_ok: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Delete a user's passwords. ACLs and quotas stay, and so do connections that are logged in."""
        deadline, chosen = self._deadline(timeout), _checked(mechanisms)
        missing = 0
        for mechanism in chosen:
            deletion = alter.ScramCredentialDeletion(user, _CODES[mechanism])
            request = alter.AlterUserScramCredentialsRequest(deletions=[deletion])
            try:
                await self._alter_user(f"deleting the {mechanism} password of {user!r}", request, deadline)
            except ResourceNotFound:
                missing += 1
        if missing == len(chosen) and not missing_ok:
            raise ResourceNotFound(f"There is no user {user!r} with a password for {' or '.join(chosen)}.")
        await self._await_user(user, dict.fromkeys(chosen), deadline)

    async def _alter_user(
        self, what: str, request: alter.AlterUserScramCredentialsRequest, deadline: float | None
    ) -> None:
        """For one mechanism: a broker refuses a request that names a user twice."""
        change = Change()

        async def attempt() -> None:
            for result in (await change.send(await self._controller(), alter.API, request)).results:
                code = change.verdict(result.error_code, ResourceNotFound)
                check(code, what[0].upper() + what[1:], result.error_message)

        await self._retry(what, deadline, attempt)

    async def _await_user(self, user: str, iterations: dict[str, int | None], deadline: float | None) -> None:
        async def is_current(node_id: int) -> bool:
            found = (await self._users(node_id, user)).get(user, UserListing(user, {}))
            return all(found.iterations.get(mechanism) == count for mechanism, count in iterations.items())

        await self._await_everywhere(deadline, is_current)

    async def _users(self, node_id: int, only: str | None) -> dict[str, UserListing]:
        # None means all too, but then Kafka never answers a client that lacks the right.
        wanted = [] if only is None else [describe.UserName(only)]
        request = describe.DescribeUserScramCredentialsRequest(wanted)
        response = await self._brokers.ask(node_id, describe.API, request)
        check(response.error_code, "Listing users", response.error_message)
        users = {}
        for result in sorted(response.results, key=lambda result: result.user):
            if result.error_code != ResourceNotFound.code:
                check(result.error_code, f"Describing user {result.user!r}", result.error_message)
                counts = {
                    SCRAM_BY_NUMBER.get(c.mechanism, "UNKNOWN"): c.iterations for c in result.credential_infos
                }
                users[result.user] = UserListing(result.user, dict(sorted(counts.items())))
        return users


def _checked(mechanisms: Iterable[str]) -> list[str]:
    chosen = list(dict.fromkeys(names(mechanisms, "mechanisms")))
    if not chosen or not _CODES.keys() >= set(chosen):
        raise ValueError(f"mechanisms must list one or both of {' and '.join(_CODES)}, not {chosen!r}.")
    return chosen
