"""DescribeUserScramCredentials and AlterUserScramCredentials."""

from klamm.broker.api.admin import carry_out, error_of
from klamm.broker.api.context import Call, Services
from klamm.broker.metadata.changes import ScramCredentialsSet
from klamm.broker.metadata.credentials import delete_credential, set_credential
from klamm.broker.metadata.image import Image
from klamm.broker.metadata.outcomes import decide_each, repeated
from klamm.errors import DuplicateResource, ResourceNotFound
from klamm.net.sasl import SCRAM_BY_NUMBER
from klamm.protocol.messages.alter_user_scram_credentials import (
    AlterUserScramCredentialsRequest,
    AlterUserScramCredentialsResponse,
    AlterUserScramCredentialsResult,
    ScramCredentialDeletion,
    ScramCredentialUpsertion,
)
from klamm.protocol.messages.describe_user_scram_credentials import (
    CredentialInfo,
    DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
    DescribeUserScramCredentialsResult,
)


def handle_describe_user_scram_credentials(
    broker: Services, request: DescribeUserScramCredentialsRequest, call: Call
) -> DescribeUserScramCredentialsResponse:
    known = broker.metadata.image.scram_credentials
    users = [user.name for user in request.users or ()] or sorted(known)
    twice = repeated(users)

    def describe(user: str) -> DescribeUserScramCredentialsResult:
        if user in twice:
            return DescribeUserScramCredentialsResult(user, DuplicateResource.code, "Name each user once.")
        if user not in known:
            return DescribeUserScramCredentialsResult(user, ResourceNotFound.code, "There is no such user.")
        credentials = [
            CredentialInfo(number, known[user][mechanism].iterations)
            for number, mechanism in SCRAM_BY_NUMBER.items()
            if mechanism in known[user]
        ]
        return DescribeUserScramCredentialsResult(user, 0, None, credentials)

    return DescribeUserScramCredentialsResponse(0, 0, None, [describe(user) for user in dict.fromkeys(users)])


async def handle_alter_user_scram_credentials(
    broker: Services, request: AlterUserScramCredentialsRequest, call: Call
) -> AlterUserScramCredentialsResponse:
    items: list[ScramCredentialDeletion | ScramCredentialUpsertion] = [
        *request.deletions,
        *request.upsertions,
    ]
    twice = repeated(item.name for item in items)
    wanted = {item.name: item for item in items}

    def alter(image: Image, user: str) -> list[ScramCredentialsSet]:
        item = wanted[user]
        if user in twice:
            raise DuplicateResource("A request may change one credential of each user. Send one for each.")
        if isinstance(item, ScramCredentialDeletion):
            return delete_credential(image, user, item.mechanism)
        return set_credential(
            image,
            user,
            item.mechanism,
            salt=item.salt,
            salted_password=item.salted_password,
            iterations=item.iterations,
        )

    outcomes = await carry_out(
        broker, lambda image: decide_each(wanted, lambda user: alter(image, user)), items=len(wanted)
    )
    results = [
        AlterUserScramCredentialsResult(user, *error_of(outcome))
        for user, outcome in zip(wanted, outcomes, strict=True)
    ]
    return AlterUserScramCredentialsResponse(0, results)
