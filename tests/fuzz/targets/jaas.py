"""The value of `sasl.jaas.config`."""

from klamm.net import jaas
from tests.fuzz.mutation import mutate

WORDS = [
    b'"',
    b"'",
    b"\\",
    b"=",
    b";",
    b" ",
    b"\n",
    b" required ",
    b"a=b",
    b'a=""',
    b"a= ",
    b"\xc2\xa0",
    b"\0",
]


def login_module(random):
    values = ["secret", "", 'secret"; x="', "secret\\", "é secret"]
    options = {f"user_{number}": random.choice(values) for number in range(random.randrange(4))}
    pairs = (
        name + '="' + value.replace("\\", "\\\\").replace('"', '\\"') + '"' for name, value in options.items()
    )
    sound = f"org.example.Module required {' '.join(pairs)};"
    assert jaas.parse(sound) == ("org.example.Module", options)

    # A long run shows a pattern that backtracks.
    at, run = random.randint(0, len(sound)), random.choice(WORDS) * random.choices([0, 100_000], [99, 1])[0]
    data = mutate(random, sound[:at].encode() + run + sound[at:].encode(), WORDS)
    try:
        jaas.parse(data.decode(errors="surrogateescape"))
    except ValueError as error:
        refusal = str(error)
    else:
        return True
    assert "secret" not in refusal
    return False
