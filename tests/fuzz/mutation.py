"""Damages sound input, mostly in the ways that lengths and counts are sensitive to."""

# The ends of each integer type's range, as fixed widths and as varints.
EDGES = [
    *(
        bytes([first]) + bytes([rest]) * more
        for more in (0, 1, 3, 7)
        for first, rest in [(0, 0), (0x7F, 0xFF), (0x80, 0), (0xFF, 0xFF)]
    ),
    *(
        bytes([first]) + b"\xff" * more + bytes([last])
        for more in (1, 3, 8, 10)
        for first in (0xFE, 0xFF)
        for last in (1, 0x0F, 0x7F)
    ),
]


def mutate(random, data, words=EDGES):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 3, 8])):
        at = random.randint(0, len(data))
        span = random.choice([1, 2, 4, 12, 61, 500])
        word = random.choice(words)
        match random.randrange(10):
            case 0 | 1 if at < len(data):
                data[at] ^= 1 << random.randrange(8)
            case 2 if at < len(data):
                data[at] = (data[at] + random.choice([-2, -1, 1, 2])) % 256
            case 3 | 4:
                data[at : at + len(word)] = word
            case 5:
                data[at : at + random.randrange(2)] = word
            case 6:
                data[at : at + span] = random.choice([bytes(span), random.randbytes(span), b""])
            case 7:
                source = random.randint(0, len(data))
                data[at : at + random.choice([0, span])] = data[source : source + span]
            case 8:
                data[at:at] = data[at : at + min(span, 12)] * random.choice([1, 10, 2000])
            case _:
                del data[at:]
    return bytes(data)


def integer(random, bits):
    """A signed number, often at an end of its range."""
    top = 2 ** (bits - 1)
    return random.choice([-top, -1, 0, 1, 2, top - 2, top - 1, random.randrange(-top, top)])
