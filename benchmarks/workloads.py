"""What is measured."""

from dataclasses import dataclass

GiB = 1024
"""In MiB, as all sizes here are."""


@dataclass(frozen=True)
class Workload:
    """A source, and what is done with it."""

    title: str
    kind: str
    """A writer in inputs.py."""
    action: str = "copy"
    """`copy`, `transpose`, `join`, `dequantize`, `family`, or a dtype to cast to."""
    mib: float = 2 * GiB
    """The size of the source's values. Quantized ones are counted as float32."""
    is_cold: bool = False
    has_peer: bool = True


MAIN = {
    "copy": Workload("Bundle of 32 matrices, copied", "matrices"),
    "matrices": Workload("32 matrices, transposed", "matrices", "transpose"),
    "float16": Workload("32 matrices, cast to float16", "matrices", "float16"),
    "kernels": Workload("3x3 kernels, permuted", "kernels", "transpose"),
    "matrix": Workload("One matrix, transposed", "matrix", "transpose"),
    "tall": Workload("One matrix of 64 columns, transposed", "tall", "transpose"),
    "odd": Workload("One matrix of prime sizes, transposed", "odd", "transpose"),
    "columns": Workload("One matrix in 8 column slices", "columns"),
    "joined": Workload("Three matrices, joined and transposed", "attention", "join"),
    "hdf5": Workload("`.h5`, copied", "hdf5"),
    "tflite": Workload("`.tflite`, copied", "tflite"),
    "int8": Workload("`.tflite` of int8, dequantized to 2 GiB", "int8", "dequantize"),
    "tfjs": Workload("TensorFlow.js, copied", "tfjs"),
    "keras": Workload("`.keras`, copied", "keras"),
    "pytorch": Workload("`.pt`, copied", "pytorch"),
    "npz": Workload("`.npz`, copied", "npz"),
    "flax": Workload("Flax's msgpack, copied", "flax"),
    "orbax": Workload("Orbax, 32 matrices, transposed", "orbax", "transpose"),
    "kmax": Workload("kMaX-DeepLab ResNet-50, 277 MiB", "kmax", "family"),
    "small": Workload("100,000 tensors of 1 KiB", "small", mib=100_000 / 1024),
    "copy-cold": Workload("32 matrices, copied", "matrices", is_cold=True, has_peer=False),
    "matrix-cold": Workload(
        "One matrix, transposed", "matrix", "transpose", is_cold=True, has_peer=False
    ),
}
"""These run by default."""

MORE = {
    "bfloat16": Workload("32 matrices, cast to bfloat16", "matrices", "bfloat16"),
    "rows": Workload("One matrix in 8 row slices", "rows"),
    "v1": Workload("1 GiB V1 checkpoint, copied", "v1", mib=GiB),
    "graph": Workload("1 GiB frozen graph, copied", "graph", mib=GiB),
    "pickle": Workload("1 GiB pickle, copied", "pickled", mib=GiB),
    "flax-matrix": Workload("Flax's msgpack, one matrix, transposed", "flax_matrix", "transpose"),
    "orbax-matrix": Workload("Orbax, one matrix, transposed", "orbax_matrix", "transpose"),
    "small-10k": Workload("10,000 tensors of 1 KiB", "small", mib=10_000 / 1024),
    # The peer would need about 19 GiB of memory for this one.
    "huge": Workload(
        "One 8 GiB matrix, transposed", "matrix", "transpose", 8 * GiB, has_peer=False
    ),
}

WORKLOADS = MAIN | MORE
