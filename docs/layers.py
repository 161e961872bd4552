"""Writes layers.md from the code's own tables. A test fails while the two differ."""

import textwrap
from pathlib import Path

from lightconv.formats.keras.arguments import ACTIVATIONS
from lightconv.formats.keras.functions import FUNCTIONS
from lightconv.formats.keras.layers import GROUPS
from lightconv.formats.keras.op_layers import PLAIN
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
"""
_WITHOUT_A_TWIN = ("FAKE_QUANT", "LSTM")
"""`inspect --graph` shows these, and `port` refuses them."""


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def paragraph(names):
    return textwrap.fill(listed(sorted(names)), 100)


def page():
    return PAGE.format(
        layers="\n".join(f"| {group} | {listed(rows)} |" for group, rows in GROUPS.items()),
        activations=paragraph(ACTIVATIONS),
        functions=paragraph(FUNCTIONS),
        op_layers=paragraph(PLAIN),
        operators=paragraph({*OPERATORS, *SAME_VALUES}.difference(_WITHOUT_A_TWIN)),
    )


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), "utf-8")
