import pytest

from tests.authorization.site import Site
from tests.comparison.conftest import plain


@pytest.fixture
def klamm_site(secured_klamm):
    with Site(secured_klamm) as site:
        yield site
    secured_klamm.server.check_log()


@pytest.fixture
def agree(klamm_site, secured_kafka):
    """Runs `scenario(site)` on Klamm and on Kafka, checks that the results are equal, and returns Klamm's."""

    def compare(scenario, *, ignore=()):
        with Site(secured_kafka) as kafka_site:
            theirs = scenario(kafka_site)
        ours = scenario(klamm_site)
        assert plain(ours, ignore) == plain(theirs, ignore)
        return ours

    return compare
