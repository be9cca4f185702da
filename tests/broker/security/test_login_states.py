"""The broker's side of SCRAM and of re-authentication, without a connection."""

from base64 import b64decode, b64encode
from contextlib import suppress
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.config.listener import Sasl
from klamm.broker.metadata.changes import ScramCredentialsSet, apply
from klamm.broker.metadata.image import Image
from klamm.broker.security.first_users import missing_users
from klamm.broker.security.login import Login
from klamm.errors import KafkaError, SaslAuthenticationFailed, UnsupportedSaslMechanism
from klamm.net.sasl import MECHANISMS, Credentials, converse

SCRAM = "SCRAM-SHA-256"
USER = "a,n=n ü"


def config_with(password):
    sasl = Sasl(
        mechanisms={"PLAIN": 5000, SCRAM: 0, "SCRAM-SHA-512": 0},
        plain_passwords={"ann": "one", "bob": "two", USER: "right"},
        logins={name: Credentials(name, USER, password) for name in MECHANISMS},
    )
    return BrokerConfig(listeners=(replace(BrokerConfig().listeners[0], sasl=sasl),))


CONFIG = config_with("right")
IMAGE = apply(Image(), missing_users(CONFIG, Image()))


def new_login(image=lambda: IMAGE):
    return Login(CONFIG.listeners[0].sasl, image, b"key")


def log_in(login, mechanism, user, password, now=0, alter=lambda message: message):
    login.begin(mechanism)
    conversation = converse(Credentials(mechanism, user, password))
    message = next(conversation)
    with suppress(StopIteration):
        while True:
            message = conversation.send(login.step(alter(message), now))
    return login


def refusal(*args, **options):
    login = new_login()
    with pytest.raises(SaslAuthenticationFailed) as caught:
        log_in(login, *args, **options)
    assert login.user is None
    return str(caught.value)


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_an_unknown_user_cannot_be_told_from_a_wrong_password(mechanism):
    assert log_in(new_login(), mechanism, USER, "right").user == USER
    assert refusal(mechanism, USER, "wrong") == refusal(mechanism, "nobody", "right")


def test_an_unknown_user_is_given_the_same_plausible_salt_every_time():
    def salt(name):
        login = new_login()
        login.begin(SCRAM)
        return b64decode(login.step(b"n,,n=%s,r=abc" % name, 0).split(b",")[1][2:])

    assert salt(b"nobody") == salt(b"nobody") != salt(b"other")
    assert len(salt(b"nobody")) == len(IMAGE.scram_credentials[USER][SCRAM].salt)


def test_a_recorded_login_cannot_be_played_again():
    heard = []
    log_in(new_login(), SCRAM, USER, "right", alter=lambda message: heard.append(message) or message)
    login = new_login()
    login.begin(SCRAM)
    login.step(heard[0], 0)
    with pytest.raises(SaslAuthenticationFailed, match="does not answer this login"):
        login.step(heard[1], 0)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"n,,", b"n,a=admin,"),
        (b"n,,", b"y,,"),
        (b"n,,", b"p=tls-unique,,"),
        (b",p=", b",p=" + b64encode(b"abc")),
    ],
)
def test_an_altered_message_fails(old, new):
    assert refusal(SCRAM, USER, "right", alter=lambda message: message.replace(old, new))


def test_a_login_under_way_cannot_make_the_broker_keep_a_long_message():
    login = new_login()
    login.begin(SCRAM)
    with pytest.raises(SaslAuthenticationFailed, match="longer than"):
        login.step(b"n,,n=ann,r=" + b"a" * 10_000, 0)


def test_a_user_deleted_between_the_two_messages_does_not_get_in():
    images = [IMAGE, apply(IMAGE, [ScramCredentialsSet(USER, {})])]
    with pytest.raises(SaslAuthenticationFailed):
        log_in(new_login(lambda: images.pop(0)), SCRAM, USER, "right")


def test_a_renewal_extends_the_session_but_changes_neither_user_nor_mechanism():
    login = log_in(new_login(), "PLAIN", "ann", "one", now=100)
    assert login.expires_at == 105
    assert log_in(login, "PLAIN", "ann", "one", now=104).expires_at == 109
    with pytest.raises(UnsupportedSaslMechanism):
        login.begin(SCRAM)
    with pytest.raises(SaslAuthenticationFailed):
        log_in(login, "PLAIN", "bob", "two", now=108)
    assert (login.user, login.expires_at) == ("ann", 109)
    assert log_in(new_login(), SCRAM, USER, "right").expires_at == inf


def test_a_password_that_was_changed_since_is_not_reset_by_the_settings():
    assert missing_users(config_with("other"), IMAGE) == []


def test_no_repr_shows_a_password():
    assert "right" not in repr(CONFIG) + repr(
        replace(CONFIG, inter_broker_login=Credentials("PLAIN", "a", "right"))
    )


WORDS = st.sampled_from(
    [b"n,,", b"n=", b",r=", b"c=biws", b",p=", b"\0", b"ann", b",", b"=2C", b"\xff", b"AAAA"]
)


@given(
    st.sampled_from(MECHANISMS), st.lists(st.lists(WORDS | st.binary(max_size=5)).map(b"".join), max_size=3)
)
def test_arbitrary_messages_are_refused_and_log_nobody_in(mechanism, messages):
    login = new_login()
    login.begin(mechanism)
    with suppress(KafkaError):
        for message in messages:
            login.step(message, 0)
    assert login.user is None
