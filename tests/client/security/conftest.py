import pytest

import klamm
from tests.support.logins import PASSWORD


@pytest.fixture(params=["secured_klamm", "secured_kafka"])
def secured(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def root(secured):
    """An admin client that may do anything."""
    with klamm.Admin(secured.servers("PLAINTEXT")) as admin:
        yield admin


@pytest.fixture
def topic(root, topic_name):
    root.create_topic(topic_name)
    return topic_name


@pytest.fixture
def user(root, topic_name):
    """A SCRAM user of the test's own, who has no rights yet."""
    root.set_user_password(topic_name, PASSWORD)
    return topic_name
