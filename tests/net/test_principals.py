"""A certificate's subject is spelt as Java spells it, since ACLs name it."""

from datetime import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import NameOID as Oid

from klamm.net.principals import distinguished_name, map_name, parse_rules
from tests.support.kafka import java_command
from tests.support.programs import run

SUBJECTS = [
    [[(Oid.COUNTRY_NAME, "DE")], [(Oid.ORGANIZATION_NAME, "Müller, Söhne")], [(Oid.COMMON_NAME, "ann")]],
    [[(Oid.DOMAIN_COMPONENT, "org")], [(Oid.USER_ID, "ann"), (Oid.COMMON_NAME, "Ann")]],
    [[(Oid.EMAIL_ADDRESS, "ann@example.org")], [(Oid.SERIAL_NUMBER, "7")], [(Oid.STREET_ADDRESS, "a")]],
    [[(Oid.COMMON_NAME, 'admin,OU=x+y<z>#;"\\')], [(Oid.LOCALITY_NAME, "  a b  ")]],
    [[(Oid.COMMON_NAME, "a\0b")], [(Oid.STATE_OR_PROVINCE_NAME, " ")]],
]
JAVA = """
class Subjects {
    public static void main(String[] names) {
        var hex = java.util.HexFormat.of();
        for (String name : names) {
            String text = new javax.security.auth.x500.X500Principal(hex.parseHex(name)).getName();
            System.out.println(hex.formatHex(text.getBytes(java.nio.charset.StandardCharsets.UTF_8)));
        }
    }
}
"""


def certificate(name):
    key = Ed25519PrivateKey.generate()
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2021, 1, 1)
    )
    return builder.sign(key, None).public_bytes(Encoding.DER)


def test_subjects_are_spelt_as_java_spells_them(tmp_path):
    names = [
        x509.Name(
            [x509.RelativeDistinguishedName([x509.NameAttribute(*pair) for pair in part]) for part in parts]
        )
        for parts in SUBJECTS
    ]
    (tmp_path / "Subjects.java").write_text(JAVA)
    printed = run(
        *java_command(str(tmp_path / "Subjects.java"), *(name.public_bytes().hex() for name in names))
    )
    assert [distinguished_name(certificate(name)) for name in names] == [
        bytes.fromhex(line).decode() for line in printed.stdout.split()
    ]


@pytest.mark.parametrize(
    ("name", "user"),
    [
        ("CN=Ann,OU=Services,O=x", "Ann"),
        ("CN=Bob,OU=People,O=x", "bob@people"),
        ("CN=a/b", "A/B$9"),
        ("O=x", "O=x"),
    ],
)
def test_the_first_rule_that_matches_gives_the_user(name, user):
    text = r"RULE:^CN=(.*?),OU=Services.*$/$1/, RULE:^CN=(.*?),OU=(.*?),.*$/$1@$2/L,RULE:CN=(a\/b)/$1$9/U"
    assert map_name(parse_rules(f"{text},DEFAULT"), name) == user
    assert map_name(parse_rules(text), name) == (None if name == "O=x" else user)
