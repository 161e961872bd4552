"""What is measured, and the targets that it is held to."""

from typing import NamedTuple


class Workload(NamedTuple):
    title: str
    kind: str
    """A writer in inputs.py."""
    mib: float
    action: str = "copy"
    target: str = ""
    cold: bool = False
    has_usual: bool = True


WORKLOADS = {
    "copy": Workload("2 GiB bundle, copied", "matrices", 2048, target="1.15x, 64 MiB"),
    "copy-cold": Workload("the same, cold cache", "matrices", 2048, cold=True),
    "matrices": Workload(
        "2 GiB of 4096x4096, transposed", "matrices", 2048, "transpose", "1.75x, 80 MiB"
    ),
    "bfloat16": Workload("2 GiB to bfloat16", "matrices", 2048, "bfloat16", "2x, 80 MiB"),
    "float16": Workload("2 GiB to float16", "matrices", 2048, "float16", "2.5x, 80 MiB"),
    "kernels": Workload(
        "2 GiB of 3x3 kernels, permuted", "kernels", 2048, "transpose", "2x, 80 MiB"
    ),
    "matrix": Workload("One 2 GiB matrix, transposed", "matrix", 2048, "transpose", "3x, 80 MiB"),
    "matrix-cold": Workload("the same, cold cache", "matrix", 2048, "transpose", cold=True),
    "tall": Workload("2 GiB in 64 columns, transposed", "tall", 2048, "transpose", "3x, 80 MiB"),
    "rows": Workload("2 GiB in 8 row partitions", "rows", 2048, target="2x, 80 MiB"),
    "columns": Workload("2 GiB in 8 column partitions", "columns", 2048, target="2x, 80 MiB"),
    "v1": Workload("1 GiB V1 checkpoint", "v1", 1024, target="1.5x, 80 MiB"),
    "graph": Workload("1 GiB frozen graph", "graph", 1024, target="1.5x, 80 MiB"),
    "pickle": Workload("1 GiB pickle, protocol 4", "pickled", 1024, target="1.5x, 80 MiB"),
    "kmax": Workload(
        "kMaX-DeepLab ResNet-50", "kmax", 0, "transpose", "1/10 of the script, 80 MiB"
    ),
    "small-10k": Workload("10,000 tensors of 1 KiB", "small", 10_000 / 1024),
    "small-100k": Workload(
        "100,000 tensors of 1 KiB",
        "small",
        100_000 / 1024,
        target="under the script, 12x the above, 200 MiB",
    ),
    # The usual script would need about 19 GiB of memory for this one.
    "huge": Workload(
        "One 8 GiB matrix, transposed",
        "matrix",
        8192,
        "transpose",
        "5x and +5 MiB of 2 GiB",
        has_usual=False,
    ),
}

CHART_SIZES = (256, 512, 1024)
WORKLOADS |= {f"chart-{mib}": Workload("", "matrices", mib, "transpose") for mib in CHART_SIZES}
