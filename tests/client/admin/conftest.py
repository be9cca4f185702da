import pytest

import klamm


@pytest.fixture(params=["broker", "kafka"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def admin(server):
    with klamm.Admin(server.bootstrap_servers) as admin:
        yield admin
