"""The four codecs, in every framing that clients write, with a bound on what they may expand to.

cramjam is imported on first use: it would be a tenth of the broker's start-up time.
"""

from typing import Final

from klamm.errors import CorruptMessage, MessageTooLarge

NONE: Final = 0
GZIP: Final = 1
SNAPPY: Final = 2
LZ4: Final = 3
ZSTD: Final = 4
CODEC_NAMES: Final = ("uncompressed", "gzip", "snappy", "lz4", "zstd")

# Java's snappy library writes this header, and then blocks that each follow a four-byte length.
_XERIAL_MAGIC: Final = b"\x82SNAPPY\x00"
_XERIAL_HEADER: Final = _XERIAL_MAGIC + b"\x00\x00\x00\x01\x00\x00\x00\x01"
_XERIAL_BLOCK_BYTES: Final = 32 * 1024
_LZ4_FLAGS_AT: Final = 4
_LZ4_INDEPENDENT_BLOCKS: Final = 0x20


def compress(codec: int, data: bytes, level: int | None = None) -> bytes:
    if codec == NONE:
        return data
    import cramjam

    if codec == GZIP:
        return bytes(cramjam.gzip.compress(data, level))
    if codec == ZSTD:
        return bytes(cramjam.zstd.compress(data, level))
    if codec == LZ4:
        compressor = cramjam.lz4.Compressor(level or 0, content_checksum=False, block_linked=False)
        compressor.compress(data)
        return bytes(compressor.finish())
    parts = [_XERIAL_HEADER]
    for at in range(0, len(data), _XERIAL_BLOCK_BYTES):
        block = bytes(cramjam.snappy.compress_raw(data[at : at + _XERIAL_BLOCK_BYTES]))
        parts += (len(block).to_bytes(4), block)
    return b"".join(parts)


def decompress(codec: int, data: memoryview, max_bytes: int) -> bytes:
    import cramjam

    try:
        if codec == SNAPPY:
            return _decompress_snappy(data, max_bytes)
        library = cramjam.gzip if codec == GZIP else cramjam.lz4 if codec == LZ4 else cramjam.zstd
        return bytes(library.decompress(data, max_output_size=max_bytes))
    except cramjam.OutputLimitExceededError:
        raise MessageTooLarge(
            f"The batch expands to over {max_bytes:,} bytes. Send smaller batches."
        ) from None
    except cramjam.DecompressionError as error:
        raise CorruptMessage(f"The records are not valid {CODEC_NAMES[codec]}: {error}.") from None


def _decompress_snappy(data: memoryview, max_bytes: int) -> bytes:
    import cramjam

    if bytes(data[: len(_XERIAL_MAGIC)]) != _XERIAL_MAGIC:
        return bytes(cramjam.snappy.decompress_raw(data, max_output_size=max_bytes))
    out = bytearray()
    at = len(_XERIAL_HEADER)
    while at < len(data):
        end = at + 4 + int.from_bytes(data[at : at + 4])
        if end > len(data):
            raise CorruptMessage("A snappy block is longer than its batch.")
        out += cramjam.snappy.decompress_raw(data[at + 4 : end], max_output_size=max_bytes - len(out))
        at = end
    return bytes(out)


def java_can_read(codec: int, data: bytes, at: int) -> bool:
    """Whether Java's consumer takes the valid compressed records at `data[at]`. It refuses linked LZ4."""
    return codec != LZ4 or bool(data[at + _LZ4_FLAGS_AT] & _LZ4_INDEPENDENT_BLOCKS)
