"""The client's side of SCRAM, on the example of RFC 7677."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from klamm.errors import SaslAuthenticationFailed
from klamm.net.sasl import Credentials, scram

NONCE = b"rOprNGfwEbeRWgbNEkqO"
SHARED_NONCE = NONCE + b"%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
CHALLENGE = b"r=%s,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096" % SHARED_NONCE


def greeted():
    conversation = scram(Credentials("SCRAM-SHA-256", "user", "pencil"), NONCE)
    assert next(conversation) == b"n,,n=user,r=" + NONCE
    return conversation


def test_the_example_of_the_standard():
    conversation = greeted()
    proof = b"dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="
    assert conversation.send(CHALLENGE) == b"c=biws,r=%s,p=%s" % (SHARED_NONCE, proof)
    with pytest.raises(StopIteration):
        conversation.send(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=")


@pytest.mark.parametrize("verdict", [b"", b"v=", b"e=other-error", b"v=" + b"A" * 43 + b"="])
def test_a_server_that_does_not_know_the_password_is_refused(verdict):
    conversation = greeted()
    conversation.send(CHALLENGE)
    with pytest.raises(SaslAuthenticationFailed, match="did not prove"):
        conversation.send(verdict)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"i=4096", b"i=1", "1 SCRAM iterations"),
        (b"i=4096", b"i=4000000000", "4,000,000,000 SCRAM iterations"),
        (SHARED_NONCE, NONCE, "nonce"),
        (NONCE, b"another", "nonce"),
        (b"==", b"=", "malformed"),
    ],
)
def test_an_unsafe_challenge_gets_no_proof(old, new, reason):
    with pytest.raises(SaslAuthenticationFailed, match=reason):
        greeted().send(CHALLENGE.replace(old, new))


@given(st.integers(0, len(CHALLENGE) - 4), st.binary(max_size=8))
def test_a_challenge_that_is_cut_short_is_refused(length, tail):
    with pytest.raises(SaslAuthenticationFailed):
        greeted().send(CHALLENGE[:length] + b"\xff" + tail.replace(b"=", b""))
