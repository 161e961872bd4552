"""Every checksum is compared, and a source is read once all the same."""

import numpy as np
import pytest
from support.arrays import values
from support.engines import AMPLE, TINY, Model, assert_same_bits

from lightconv import CastError, DamagedError
from lightconv.core import expression as ex
from lightconv.core.checksum import CRC32, CRC32C
from lightconv.core.dtypes import FLOAT16
from lightconv.engine.job import Budget
from lightconv.engine.schedule import read_arrays

SMALL = Budget(threads=2, chunk=1 << 14, tile=1 << 16)
MATRIX = values((300, 400))
HALVES = [[(0, 300), (0, 270)], [(0, 300), (270, 130)]]

STEPS = {
    "copied": lambda source: source,
    "transposed": lambda source: ex.permute(source, [1, 0]),
    "flipped": lambda source: ex.flip(source, 0),
    "scaled": lambda source: ex.combine("multiply", source, 2),
}
PARTIAL_STEPS = {
    "cut": lambda source: ex.cut(source, 0, 0, 2),
    "emptied": lambda source: ex.cut(source, 0, 0, 0),
    "repeated": lambda source: ex.repeat(source, 1, 2),
    "doubled": lambda source: ex.concat([source, source], 1),
    "reshaped": lambda source: ex.permute(ex.reshape(ex.flip(source, 0), [400, 300]), [1, 0]),
}


@pytest.mark.parametrize("algorithm", [CRC32, CRC32C], ids=lambda algorithm: algorithm.name)
def test_pieces_of_a_checksum_add_up_in_any_order(algorithm):
    data, total = values(5000, "uint8").tobytes(), 0
    for start, end in [(4097, 5000), (0, 1), (1, 4097)]:
        total ^= algorithm.shift(algorithm.update(data[start:end], 0), len(data) - end)
    assert total == algorithm.update(data, 0)


@pytest.mark.parametrize("step", ["copied", "flipped", "scaled"])
@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("budget", [AMPLE, SMALL], ids=["whole", "tiled"])
def test_a_checksum_costs_no_second_read(tmp_path, step, is_shared, budget):
    model = Model(tmp_path)
    tensors = [model.add(array, has_checksum=not is_shared) for array in (MATRIX, values((3, 5)))]
    model.add(values(7), has_checksum=False)
    if is_shared:
        model.seal()
    read_arrays(model.engine(budget), [STEPS[step](ex.stored(tensor)) for tensor in tensors])
    unused = 0 if is_shared else 7 * 4
    assert model.blob.bytes_read == model.blob.size - unused


@pytest.mark.parametrize("how", ["own", "shared", "none"])
def test_long_reads_fill_the_cache_before_a_transpose_makes_short_ones(tmp_path, how):
    model = Model(tmp_path)
    tensor = model.add(MATRIX, has_checksum=how == "own")
    if how == "shared":
        model.seal()
    budget = Budget(threads=1, chunk=SMALL.chunk, tile=SMALL.tile)
    read_arrays(model.engine(budget), [ex.permute(ex.stored(tensor), [1, 0])])
    lengths = [length for _, length in model.blob.reads]
    first_short = next(number for number, length in enumerate(lengths) if length < 1024)
    assert sum(lengths[:first_short]) == MATRIX.nbytes
    assert sum(lengths[first_short:]) == MATRIX.nbytes


@pytest.mark.parametrize("step", STEPS | PARTIAL_STEPS)
@pytest.mark.parametrize("how", ["own", "slices", "shared", "remote"])
@pytest.mark.parametrize("budget", [AMPLE, SMALL], ids=["whole", "tiled"])
def test_damage_is_found_whatever_is_done_with_the_tensor(tmp_path, step, how, budget):
    model = Model(tmp_path, seeks_cheaply=how != "remote")
    slices = HALVES if how == "slices" else None
    tensor = model.add(MATRIX, slices=slices, has_checksum=how != "shared")
    if how == "shared":
        model.seal()
    model.blob.content[-8] ^= 1
    expression = (STEPS | PARTIAL_STEPS)[step](ex.stored(tensor))
    with pytest.raises(DamagedError, match=r"t0.* fails its checksum"):
        read_arrays(model.engine(budget), [expression])


def test_a_shared_checksum_is_not_repeated_for_each_tensor(tmp_path):
    model, passed = Model(tmp_path), set()
    tensors = [model.add(values(100, seed=seed), has_checksum=False) for seed in range(10)]
    model.seal()
    for tensor in tensors:
        read_arrays(model.engine(passed=passed), [ex.stored(tensor)])
    assert model.blob.bytes_read < 2 * model.blob.size


@pytest.mark.parametrize(("is_damaged", "error"), [(True, DamagedError), (False, CastError)])
def test_a_value_that_damage_made_large_is_called_damage(tmp_path, is_damaged, error):
    model, array = Model(tmp_path), MATRIX.copy()
    array[0, 0] = 1 if is_damaged else 1e9
    tensor = model.add(array)
    model.blob.content[:4] = np.float32(1e9).tobytes()
    with pytest.raises(error, match="t0"):
        read_arrays(model.engine(SMALL), [ex.cast(ex.stored(tensor), FLOAT16)])


def test_a_stream_is_followed_to_its_end(tmp_path):
    def stream():
        yield MATRIX.tobytes()
        raise DamagedError("its last check fails")

    model = Model(tmp_path)
    tensor = model.add(MATRIX)
    tensor = tensor._replace(boxes=(tensor.boxes[0]._replace(payload=stream),))
    with pytest.raises(DamagedError, match="last check"):
        read_arrays(model.engine(SMALL), [ex.stored(tensor)])


@pytest.mark.parametrize("step", STEPS | PARTIAL_STEPS)
def test_a_remote_source_is_fetched_once_in_long_ranges(tmp_path, step):
    model = Model(tmp_path, seeks_cheaply=False)
    small = [model.add(values(50, seed=seed)) for seed in range(40)]
    model.add(MATRIX)  # This one is not wanted.
    large = ex.stored(model.add(MATRIX, slices=HALVES))
    wanted = [(STEPS | PARTIAL_STEPS)[step](large), large, *map(ex.stored, reversed(small))]
    found = read_arrays(model.engine(SMALL), wanted)
    assert_same_bits(found[1], MATRIX)
    assert model.blob.bytes_read == model.blob.size - MATRIX.nbytes
    assert len(model.blob.reads) == 2
    assert not list(tmp_path.iterdir())


def test_targets_of_one_partitioned_variable_share_one_copy(tmp_path):
    model = Model(tmp_path)
    flat = ex.reshape(ex.stored(model.add(MATRIX, slices=HALVES)), [40, 3000])
    rows = read_arrays(model.engine(SMALL), [ex.cut(flat, 0, row, row + 1) for row in range(40)])
    assert_same_bits(np.concatenate(rows), MATRIX.reshape(40, 3000))
    assert model.blob.bytes_read <= 2 * MATRIX.nbytes  # Once to be checked, and once copied.


def test_narrow_slices_are_read_in_long_runs(tmp_path):
    model, array = Model(tmp_path), values((512, 8 * 200))
    columns = [[(0, 512), (start, 8)] for start in range(0, 8 * 200, 8)]
    tensor = model.add(array, slices=columns)
    assert_same_bits(read_arrays(model.engine(SMALL), [ex.stored(tensor)])[0], array)
    assert min(length for _, length in model.blob.reads) >= 4096  # A row of a slice has 32 bytes.


def test_a_stream_that_is_used_in_order_needs_no_scratch_file(tmp_path):
    model = Model(tmp_path / "absent")
    first, second = (ex.stored(model.add(MATRIX[:9], streamed=True)) for _ in range(2))
    total = ex.cast(ex.combine("add", first, second), FLOAT16)
    assert_same_bits(read_arrays(model.engine(TINY), [total])[0], (2 * MATRIX[:9]).astype("f2"))
