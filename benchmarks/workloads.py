"""What is measured."""

from dataclasses import dataclass

GiB = 1024
"""In MiB, as all sizes here are."""


@dataclass(frozen=True)
class Workload:
    """A source, and what is done with it."""

    title: str
    kind: str
    """A writer in inputs.py, or `kmax` for the user's own checkpoint."""
    action: str = "copy"
    """`copy`, `transpose`, `join`, `dequantize`, `family`, `port`, or a dtype to cast to."""
    mib: float = 2 * GiB
    """The size of the source's values, with quantized ones as float32. A real model has 0."""
    has_peer: bool = True

    @property
    def reference(self):
        """The copy whose time is its baseline: of the model itself, or else of as many bytes."""
        return Workload("", "matrices_64" if self.mib else self.kind, mib=self.mib)


def _model(title, kind, action="family"):
    return Workload(title, kind, action, mib=0, has_peer=action != "port")


MAIN = {
    "bert": _model("BERT-large, 1.3 GiB", "bert_large"),
    "gpt2": _model("GPT-2 XL, 5.8 GiB", "gpt2_xl"),
    "efficientnet": _model("EfficientNet-B7, 254 MiB", "efficientnet_b7"),
    "kmax": _model("kMaX-DeepLab ResNet-50, 277 MiB", "kmax"),
    "port": _model("`port` of Keras's EfficientNetV2-L, 454 MiB", "efficientnet_v2_l", "port"),
    "matrices-16": Workload("128 matrices of 16 MiB, transposed", "matrices_16", "transpose"),
    "matrices-64": Workload("32 matrices of 64 MiB, transposed", "matrices_64", "transpose"),
    "kernels": Workload("Convolution kernels of 36 MiB, permuted", "kernels", "transpose"),
    "matrix": Workload("One matrix, transposed", "matrix", "transpose"),
    "odd": Workload("One matrix of odd sizes, transposed", "odd", "transpose"),
    "tall": Workload("One matrix of 64 columns, transposed", "tall", "transpose"),
    "float16": Workload("A cast to float16", "matrices_64", "float16"),
    "bfloat16": Workload("A cast to bfloat16", "matrices_64", "bfloat16"),
    "int8": Workload("`.tflite` of int8, dequantized", "int8", "dequantize"),
    "bundle": Workload("TensorFlow checkpoint, copied", "matrices_64"),
    "hdf5": Workload("`.h5`, copied", "hdf5"),
    "keras": Workload("`.keras`, copied", "keras"),
    "tflite": Workload("`.tflite`, copied", "tflite"),
    "tfjs": Workload("TensorFlow.js, copied", "tfjs"),
    "pytorch": Workload("`.pt`, copied", "pytorch"),
    "npz": Workload("`.npz`, copied", "npz"),
    "flax": Workload("Flax's msgpack, copied", "flax"),
    "orbax": Workload("Orbax, decompressed and copied", "orbax"),
}
"""These run by default."""

MORE = {
    "columns": Workload("One matrix in 8 column slices", "columns"),
    "joined": Workload("Three matrices, joined and transposed", "attention", "join"),
    "orbax-matrix": Workload("Orbax, one matrix, transposed", "orbax_matrix", "transpose"),
    "v1": Workload("1 GiB V1 checkpoint, copied", "v1", mib=GiB),
    "graph": Workload("1 GiB frozen graph, copied", "graph", mib=GiB),
    "pickle": Workload("1 GiB pickle, copied", "pickled", mib=GiB),
    "small": Workload("100,000 tensors of 1 KiB", "small", mib=100_000 / 1024),
    # The peer would need about 19 GiB of memory for this one.
    "huge": Workload(
        "One 8 GiB matrix, transposed", "matrix", "transpose", 8 * GiB, has_peer=False
    ),
}

WORKLOADS = MAIN | MORE
