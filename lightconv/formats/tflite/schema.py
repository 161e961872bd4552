"""The numbers that TFLite's `schema.fbs` gives to the fields, types and operators used here."""

from __future__ import annotations

from enum import IntEnum


class ModelField(IntEnum):
    OPERATOR_CODES = 1
    SUBGRAPHS = 2
    BUFFERS = 4


class BufferField(IntEnum):
    DATA = 0
    OFFSET = 1
    SIZE = 2


class SubgraphField(IntEnum):
    TENSORS = 0
    INPUTS = 1
    OPERATORS = 3


class TensorField(IntEnum):
    SHAPE = 0
    TYPE = 1
    BUFFER = 2
    NAME = 3
    QUANTIZATION = 4
    IS_VARIABLE = 5
    SPARSITY = 6
    EXTERNAL_BUFFER = 10


class QuantizationField(IntEnum):
    SCALE = 2
    ZERO_POINT = 3
    DETAILS_TYPE = 4
    DETAILS = 5
    QUANTIZED_DIMENSION = 6


class DetailsField(IntEnum):
    SCALES = 0
    ZERO_POINTS = 1


class SparsityField(IntEnum):
    TRAVERSAL_ORDER = 0
    BLOCK_MAP = 1
    DIM_METADATA = 2


class DimensionField(IntEnum):
    FORMAT = 0
    DENSE_SIZE = 1
    ARRAY_SEGMENTS_TYPE = 2
    ARRAY_SEGMENTS = 3
    ARRAY_INDICES_TYPE = 4
    ARRAY_INDICES = 5


class OperatorCodeField(IntEnum):
    DEPRECATED_BUILTIN_CODE = 0
    CUSTOM_CODE = 1
    BUILTIN_CODE = 3


class OperatorField(IntEnum):
    OPCODE_INDEX = 0
    INPUTS = 1
    OUTPUTS = 2
    BUILTIN_OPTIONS = 4
    CUSTOM_OPTIONS = 5
    LARGE_CUSTOM_OPTIONS_SIZE = 10


TENSOR_TYPES = {
    0: "float32",
    1: "float16",
    2: "int32",
    3: "uint8",
    4: "int64",
    5: "string",
    6: "bool",
    7: "int16",
    8: "complex64",
    9: "int8",
    10: "float64",
    11: "complex128",
    12: "uint64",
    13: "resource",
    14: "variant",
    15: "uint32",
    16: "uint16",
    17: "int4",
    18: "bfloat16",
    19: "int2",
    20: "uint4",
    21: "float8_e4m3fn",
    22: "float8_e5m2",
}
QUANTIZATION_DETAILS = {1: "custom", 2: "blockwise", 3: "multi-axis"}
DENSE_DIMENSION, COMPRESSED_DIMENSION = 0, 1
INDEX_VECTOR_CODES = {1: "i", 2: "H", 3: "B"}
"""The `struct` code of each member of the union `SparseIndexVector`."""
INDEX_VECTOR_VALUES = 0
PADDINGS = {0: "same", 1: "valid"}
ACTIVATIONS = {0: "linear", 1: "relu", 3: "relu6", 4: "tanh"}
"""In Keras's words, where it has any."""
FLOAT32_TYPE = 0

OPERATORS = {
    0: "ADD",
    1: "AVERAGE_POOL_2D",
    2: "CONCATENATION",
    3: "CONV_2D",
    4: "DEPTHWISE_CONV_2D",
    6: "DEQUANTIZE",
    7: "EMBEDDING_LOOKUP",
    9: "FULLY_CONNECTED",
    12: "L2_POOL_2D",
    13: "LOCAL_RESPONSE_NORMALIZATION",
    14: "LOGISTIC",
    16: "LSTM",
    17: "MAX_POOL_2D",
    18: "MUL",
    19: "RELU",
    20: "RELU_N1_TO_1",
    21: "RELU6",
    22: "RESHAPE",
    24: "RNN",
    27: "SVDF",
    28: "TANH",
    31: "CALL",
    35: "UNIDIRECTIONAL_SEQUENCE_RNN",
    36: "GATHER",
    40: "MEAN",
    41: "SUB",
    42: "DIV",
    43: "SQUEEZE",
    44: "UNIDIRECTIONAL_SEQUENCE_LSTM",
    46: "BIDIRECTIONAL_SEQUENCE_RNN",
    47: "EXP",
    52: "BIDIRECTIONAL_SEQUENCE_LSTM",
    53: "CAST",
    54: "PRELU",
    55: "MAXIMUM",
    57: "MINIMUM",
    59: "NEG",
    60: "PADV2",
    61: "GREATER",
    64: "SELECT",
    67: "TRANSPOSE_CONV",
    70: "EXPAND_DIMS",
    74: "SUM",
    75: "SQRT",
    76: "RSQRT",
    77: "SHAPE",
    80: "FAKE_QUANT",
    82: "REDUCE_MAX",
    85: "ONE_HOT",
    92: "SQUARE",
    94: "FILL",
    96: "RANGE",
    98: "LEAKY_RELU",
    99: "SQUARED_DIFFERENCE",
    101: "ABS",
    107: "GATHER_ND",
    111: "ELU",
    114: "QUANTIZE",
    117: "HARD_SWISH",
    118: "IF",
    119: "WHILE",
    120: "NON_MAX_SUPPRESSION_V4",
    121: "NON_MAX_SUPPRESSION_V5",
    123: "SELECT_V2",
    124: "DENSIFY",
    126: "BATCH_MATMUL",
    132: "CONV_3D",
    138: "HASHTABLE_IMPORT",
    141: "CONV_3D_TRANSPOSE",
    144: "ASSIGN_VARIABLE",
    150: "GELU",
    206: "STABLEHLO_COMPOSITE",
}
"""The built-in operators that tell anything about their constants, or about a feature map."""
MEDIAPIPE_TRANSPOSED = "Convolution2DTransposeBias"
LSTMS = ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
RECURRENT = (
    *LSTMS,
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    "SVDF",
    "RNN",
    "UNIDIRECTIONAL_SEQUENCE_RNN",
    "BIDIRECTIONAL_SEQUENCE_RNN",
)
