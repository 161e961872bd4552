"""Writes layers.md from the code's own tables. A test fails while the two differ."""

import re
import textwrap
from pathlib import Path

from lightconv.formats.keras.arguments import ACTIVATIONS
from lightconv.formats.keras.functions import FUNCTIONS
from lightconv.formats.keras.layers import GROUPS
from lightconv.formats.keras.op_layers import PLAIN
from lightconv.formats.operators import tensorflow
from lightconv.formats.operators.compound import COMPOUND
from lightconv.formats.tflite.graph import SAME_VALUES
from lightconv.formats.tflite.operators import OPERATORS

PAGE = """\
# Layers and operators

[`port`](port.md) writes all of these. It refuses any other by name, and also one of these with a
setting that it does not know. `python docs/layers.py` makes this page from the code's tables.

## Keras layers

| Kind | Classes |
|---|---|
{layers}
| Models | `Functional`, `Sequential`, `Pipeline` |
| Wrappers | `TimeDistributed`, `SpectralNormalization` |

## Keras activations

{activations}

## Functions in a Keras model

These are TensorFlow's in Keras 2, as `TFOpLambda` and `SlicingOpLambda` record them, and those of
`keras.ops` in Keras 3. Namespaces and the prefix `reduce_` are left out.

{functions}

TensorFlow 2.0 to 2.3 recorded a `TensorFlowOpLayer` in their place, with one of these operators:

{op_layers}

## TFLite operators

{operators}

## TensorFlow operators

These are of frozen graphs, SavedModels, checkpoints and TensorFlow.js. Calls, branches, variables
and operators that only pass a value on are spelt out. Lists of tensors are read only around
[a recurrent cell](port-graphs.md#what-becomes-a-layer), and random numbers only in a dropout.

{of_tensorflow}
"""
_WITHOUT_A_TWIN = re.compile(
    r"FAKE_QUANT|LSTM|QuantizeAndDequantizeV2|RandomStandardNormal|Cudnn\w+"
    r"|\w*Block(?:Cell|LSTM\w*)|(?:Ref)?(?:Enter|Exit|Switch|Merge|NextIteration)"
)
"""`inspect --graph` shows these, and `port` refuses them or spells them out."""


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def paragraph(names):
    return textwrap.fill(listed(sorted(names)), 100)


def with_twins(operators):
    return paragraph(name for name in operators if not _WITHOUT_A_TWIN.fullmatch(name))


def page():
    return PAGE.format(
        layers="\n".join(f"| {group} | {listed(rows)} |" for group, rows in GROUPS.items()),
        activations=paragraph(ACTIVATIONS),
        functions=paragraph(FUNCTIONS),
        op_layers=paragraph(PLAIN),
        operators=with_twins({*OPERATORS, *SAME_VALUES}),
        of_tensorflow=with_twins({*tensorflow.OPERATORS, *COMPOUND}),
    )


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), "utf-8")
