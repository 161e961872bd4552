"""The config and tokenizer of ConvBERT's discriminator or generator."""

from __future__ import annotations

from lightconv.core.spelling import option
from lightconv.errors import PlanError
from lightconv.families.electra import Electra
from lightconv.families.pretrained.facts import Config, no_class_error
from lightconv.families.pretrained.shapes import Shapes, linear

_HEAD_RATIO = 2
"""In transformers, attention and convolution always get half of the width each."""

# The activations for which f(y) - f(-y) = y, on which the sequence classifier rests.
_ODD_DIFFERENCE = ("gelu", "gelu_fast", "gelu_new", "gelu_pytorch_tanh", "relu", "silu", "swish")


class ConvBert(Electra):
    """ELECTRA, trained by the same scripts, with convolutions in place of half its heads."""

    model_type = "convbert"
    classes = "ConvBert"
    pretraining = ("ForMaskedLM",)

    def sizes(self) -> Config:
        """Each head that is left to attention has one kernel, so the kernels count the heads."""
        config = super().sizes()
        attention = f"{self.layers}.0.attention.self"
        span = self.facts.shape(f"{attention}.key_conv_attn_layer.depthwise.weight", rank=3)[2]
        if span % 2 == 0:
            raise no_class_error(f"transformers needs an odd conv_kernel_size, not {span}")
        kernels = self.facts.rows(f"{attention}.conv_kernel_layer.weight") // span
        feed_forward = self.facts.shapes.get(f"{self.layers}.0.intermediate.dense.weight", ())
        return config | {
            "conv_kernel_size": span,
            "head_ratio": _HEAD_RATIO,
            "num_attention_heads": kernels * _HEAD_RATIO,
            "num_groups": max(feed_forward[0], 1) if len(feed_forward) == 3 else 1,
        }

    def add_settings(self) -> None:
        self.original.require_sizes({"linear_groups": self.config["num_groups"]})
        self.original.require_supported({"conv_type": "sdconv"})
        super().add_settings()
        # transformers' defaults are those of another vocabulary.
        self.config |= {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}

    def head_count(self) -> str:
        key = "num_attention_heads"
        heads = str(self.config[key])
        if self.facts.option(key) not in (None, heads):
            raise PlanError(f"the tensors have {heads} heads. Leave {key} out of {option()}.")
        return heads

    def head_can_compute(self, architecture: str, activation: str) -> bool:
        if architecture.endswith("ForSequenceClassification"):
            return activation in _ODD_DIFFERENCE
        return super().head_can_compute(architecture, activation)

    def layer_shapes(self, layer: str) -> Shapes:
        scope, width = f"{layer}.attention.self", self.width
        half = width // _HEAD_RATIO
        span = self.config["conv_kernel_size"]
        kernels = self.config["num_attention_heads"] // _HEAD_RATIO
        shapes = super().layer_shapes(layer) | {
            f"{scope}.key_conv_attn_layer.depthwise.weight": (width, 1, span),
            f"{scope}.key_conv_attn_layer.pointwise.weight": (half, width, 1),
            f"{scope}.key_conv_attn_layer.bias": (half, 1),
        }
        for unit in ("query", "key", "value", "conv_out_layer"):
            shapes |= linear(f"{scope}.{unit}", inputs=width, outputs=half)
        shapes |= linear(f"{scope}.conv_kernel_layer", inputs=half, outputs=kernels * span)
        groups = self.config["num_groups"]
        if groups > 1:
            for weight in (f"{layer}.intermediate.dense.weight", f"{layer}.output.dense.weight"):
                outputs, inputs = shapes[weight]
                shapes[weight] = (groups, inputs // groups, outputs // groups)
        return shapes


files = ConvBert.files
