"""docs/configuration.md lists every key, with the default that the code has, and only flags that exist."""

import re
from pathlib import Path

from klamm.broker.config.broker import OWN_SETTINGS, TOPIC_DEFAULTS
from klamm.broker.config.loading import HONOURED_KEYS
from klamm.broker.config.settings import NO_EFFECT
from klamm.broker.config.store_access import STORE_KEYS
from klamm.broker.config.topic import TOPIC_SETTINGS
from klamm.broker.config.values import to_text
from klamm.cli.serve import serve

PAGE = (Path(__file__).parents[3] / "docs" / "configuration.md").read_text()


def table(heading):
    """The rows under a heading, by the first word of their first cell."""
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", PAGE, re.MULTILINE | re.DOTALL)[1]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| `")]
    return {row[0].strip(" `").split()[0]: [cell.strip() for cell in row[1:]] for row in rows}


def default_cell(setting):
    text = to_text(setting.default)
    return f"`{text}`" if text else "none"


def topic_row(setting):
    return [default_cell(setting), ", ".join(f"`{key.name}`" for key in setting.inherits)]


def test_every_documented_flag_exists():
    flags = {parameter.opts[0] for parameter in serve.params}
    assert set(re.findall(r"`(--[a-z-]+)", PAGE.partition("## Topic keys")[0])) <= flags


def test_every_broker_key_is_documented_with_its_default():
    documented = {key: cells[0] for key, cells in table("Broker keys").items()}
    assert documented == {key: default_cell(setting) for key, setting in OWN_SETTINGS.items()}
    assert {
        *documented,
        *TOPIC_DEFAULTS,
        *table("Addresses and directory"),
        *table("A listener's keys"),
        *STORE_KEYS,
        *table("Throttles and cordons"),
    } == set(HONOURED_KEYS)


def test_every_topic_key_is_documented_with_its_default_and_whether_it_has_an_effect():
    for heading, is_idle in [("Topic keys", False), ("Topic keys without effect", True)]:
        declared = {
            key: topic_row(s) for key, s in TOPIC_SETTINGS.items() if (s.caveat is NO_EFFECT) == is_idle
        }
        assert {key: cells[:2] for key, cells in table(heading).items()} == declared
