import random

import numpy as np
import pytest
from support import formats
from support.arrays import DTYPES, assert_same, load_bits, random_boxes, values

import lightconv
from lightconv.core import checksum, limits
from lightconv.formats.decoding import snappy
from lightconv.formats.tensorflow import checkpoint_pb2, slices
from lightconv.storage.local import LocalFile

EVERY_TYPE = {dtype: values((3, 5), dtype) for dtype in DTYPES}
EVERY_TYPE |= {"scalar": np.float32(2.5), "empty": np.zeros((0, 3), "i4")}


@pytest.mark.parametrize(
    "settings",
    [{}, {"shards": 5}, {"big_endian": True}, {"block_size": 40}, {"compress": formats.snappy}],
    ids=lambda settings: "-".join(settings) or "plain",
)
@pytest.mark.parametrize("max_memory", [None, 256])
def test_every_dtype_survives(checkpoint, convert, settings, max_memory):
    source = checkpoint({**EVERY_TYPE, "text": np.array([b"a", b""], object)}, **settings)
    assert_same(convert(source, max_memory=max_memory), EVERY_TYPE)
    reasons = {dropped.source: dropped.reason for dropped in convert.report.dropped}
    assert reasons == {"text": "string, not a number"}
    assert lightconv.verify(source).checked == len(EVERY_TYPE) + 1


def test_more_shards_than_a_process_may_hold_open(checkpoint, convert):
    tensors = {f"w{n}": np.int32(n) for n in range(1100)}
    assert_same(convert(checkpoint(tensors, shards=1100)), tensors)


def test_narrow_integers_widen_with_their_sign(checkpoint, convert):
    stored = {name: np.array([0x0E, 0x02, 0x01], "u1") for name in ("i4", "u4", "i2", "u2")}
    source = checkpoint(stored, numbers={"i4": 29, "u4": 30, "i2": 31, "u2": 32})
    expected = {"i4": np.int8([-2, 2, 1]), "u4": np.uint8([14, 2, 1])}
    assert_same(convert(source), expected | {"i2": np.int8([-2, -2, 1]), "u2": np.uint8([2, 2, 1])})


@pytest.mark.parametrize(("number", "code"), [(14, "BF16"), (24, "F8_E5M2"), (28, "F8_E5M2FNUZ")])
def test_floats_that_numpy_lacks_keep_their_bits(checkpoint, out, number, code):
    bits = values(9, "u2" if code == "BF16" else "u1")
    lightconv.convert(checkpoint({"w": bits}, numbers={"w": number}), out)
    written_code, written = load_bits(out, "w")
    assert written_code == code
    assert written == bits.tobytes()


def test_a_type_that_safetensors_lacks_must_be_excluded(checkpoint, convert, refused):
    source = checkpoint({"z": values(2, "complex128"), "w": values(2)})
    assert "z  (complex128)" in refused(source)
    assert list(convert(source, exclude="z")) == ["w"]


@pytest.mark.parametrize("seed", range(10))
def test_slices_that_form_no_grid(checkpoint, convert, seed):
    tensors = {"w": values((9, 70, 4), seed=seed)}
    source = checkpoint(
        tensors, slices={"w": random_boxes(random.Random(seed), (9, 70, 4))}, shards=3
    )
    assert_same(convert(source), tensors)


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([[(0, 2), (0, -1)]], "do not cover"),
        ([[(0, 3), (0, -1)], [(2, 2), (0, 4)]], "overlap"),
        ([[(0, 2), (0, 4)], [(1, 2), (0, 4)]], "overlap"),  # The volumes add up.
        ([[(0, 2), (0, 4)], [(3, 2), (0, 4)]], "outside"),
    ],
)
def test_slices_must_tile_their_tensor(checkpoint, refused, boxes, cause):
    assert cause in refused(checkpoint({"w": values((4, 4))}, slices={"w": boxes}))


@pytest.mark.parametrize(
    ("start", "code"),
    [
        (0, "80"),
        (63, "bf"),
        (64, "c040"),
        (8191, "dfff"),
        (8192, "e02000"),
        (2**27, "f808000000"),
        (2**55, "ff8080000000000000"),
    ],
)
def test_slice_keys_use_the_ordered_code(start, code):
    part = checkpoint_pb2.Slice(extent=[{"start": start}])
    assert slices.key(b"w", part).hex() == f"007700010101{code}7f"


def test_dropped_tensors_are_not_read(checkpoint, convert, cli):
    source = checkpoint({"w/Adam": values(4), "w": values(4, seed=1)})
    shard = formats.data_file(source)
    shard.write_bytes(bytes(16) + shard.read_bytes()[16:])
    assert_same(convert(source, recipe="weights"), {"w": values(4, seed=1)})
    assert "'w/Adam' fails its checksum" in cli("verify", source).stderr


def test_a_later_version_is_refused(tmp_path, refused):
    header = formats.field(1, 1) + formats.field(3, formats.field(2, 2))
    (tmp_path / "m.index").write_bytes(formats.table({b"": header}))
    assert "later version" in refused(tmp_path / "m")


@pytest.mark.parametrize("seed", range(5))
def test_snappy_round_trip(seed, tmp_path):
    generator = random.Random(seed)
    words = [generator.randbytes(generator.choice([1, 3, 9, 400])) for _ in range(12)]
    data = b"".join(generator.choice(words) * generator.randrange(1, 9) for _ in range(80))
    assert snappy.decompress(formats.snappy(data), LocalFile(tmp_path), limits.METADATA) == data


@pytest.mark.parametrize(
    "stream", ["", "05 00 61", "05 00 61 01 00", "05 00 61 01 02", "01 04 61 62", "05 00 61 02 01"]
)
def test_bad_snappy(stream, tmp_path):
    with pytest.raises(lightconv.DamagedError, match="snappy"):
        snappy.decompress(bytes.fromhex(stream), LocalFile(tmp_path), limits.METADATA)


def test_crc_shares_add_up_in_any_order():
    assert checksum.mask(checksum.CRC32C.update(b"123456789", 0)) == 0xC78AB0E5
    data, total = random.Random(0).randbytes(5000), 0
    for start, end in [(4097, 5000), (0, 1), (1, 4097)]:
        total ^= checksum.CRC32C.shift(checksum.CRC32C.update(data[start:end], 0), len(data) - end)
    assert total == checksum.CRC32C.update(data, 0)


def test_a_compressed_index_whose_first_64_bytes_end_within_an_element(checkpoint, convert):
    tensors = {dtype: values((2, 3), dtype) for dtype in DTYPES}
    slices = {"float32": [[(0, -1), (0, 1)], [(0, 2), (1, 2)]]}
    source = checkpoint(tensors, slices=slices, compress=formats.snappy)
    assert list(convert(source, include="float32")) == ["float32"]
