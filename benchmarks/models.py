"""The names and shapes of the weights in three of the checkpoints that people convert."""

from math import ceil

BATCH_NORM = ("beta", "gamma", "moving_mean", "moving_variance")
EFFICIENTNET_B0_STAGES = [
    # Blocks, the side of the depthwise kernel, expansion, and channels out.
    (1, 3, 1, 16),
    (2, 3, 6, 24),
    (2, 5, 6, 40),
    (3, 3, 6, 80),
    (3, 5, 6, 112),
    (4, 5, 6, 192),
    (1, 3, 6, 320),
]


def bert_large():
    """The uncased one, with both heads of its pre-training."""
    width, vocabulary = 1024, 30522

    def dense(name, inputs=width, outputs=width):
        return {f"{name}/kernel": (inputs, outputs), f"{name}/bias": (outputs,)}

    def norm(scope):
        return {f"{scope}/LayerNorm/{leaf}": (width,) for leaf in ("gamma", "beta")}

    shapes = norm("bert/embeddings")
    for name, rows in {"word": vocabulary, "position": 512, "token_type": 2}.items():
        shapes[f"bert/embeddings/{name}_embeddings"] = (rows, width)
    for number in range(24):
        layer = f"bert/encoder/layer_{number}"
        for name in ("self/query", "self/key", "self/value", "output/dense"):
            shapes |= dense(f"{layer}/attention/{name}")
        shapes |= norm(f"{layer}/attention/output")
        shapes |= dense(f"{layer}/intermediate/dense", outputs=4 * width)
        shapes |= dense(f"{layer}/output/dense", inputs=4 * width)
        shapes |= norm(f"{layer}/output")
    shapes |= dense("bert/pooler/dense")
    shapes |= dense("cls/predictions/transform/dense")
    shapes |= norm("cls/predictions/transform")
    shapes["cls/predictions/output_bias"] = (vocabulary,)
    shapes["cls/seq_relationship/output_weights"] = (2, width)
    shapes["cls/seq_relationship/output_bias"] = (2,)
    return shapes


def gpt2_xl():
    width = 1600

    def dense(name, inputs=width, outputs=width):
        return {f"{name}/w": (1, inputs, outputs), f"{name}/b": (outputs,)}

    def norm(name):
        return {f"{name}/g": (width,), f"{name}/b": (width,)}

    shapes = {"model/wte": (50257, width), "model/wpe": (1024, width)}
    for number in range(48):
        block = f"model/h{number}"
        shapes |= norm(f"{block}/ln_1")
        shapes |= dense(f"{block}/attn/c_attn", outputs=3 * width)
        shapes |= dense(f"{block}/attn/c_proj")
        shapes |= norm(f"{block}/ln_2")
        shapes |= dense(f"{block}/mlp/c_fc", outputs=4 * width)
        shapes |= dense(f"{block}/mlp/c_proj", inputs=4 * width)
    return shapes | norm("model/ln_f")


def efficientnet_b7():
    """B0, twice as wide and 3.1 times as deep."""
    channels, top = 64, 2560
    scopes = {"stem": {"conv2d/kernel": (3, 3, 3, channels), **_batch_norms([channels])}}
    blocks = []
    for count, side, expansion, outputs in EFFICIENTNET_B0_STAGES:
        for _ in range(ceil(3.1 * count)):
            blocks.append(_inverted_residual(channels, side, expansion, 2 * outputs))
            channels = 2 * outputs
    scopes |= {f"blocks_{number}": block for number, block in enumerate(blocks)}
    scopes["head"] = {
        "conv2d/kernel": (1, 1, channels, top),
        **_batch_norms([top]),
        "dense/kernel": (top, 1000),
        "dense/bias": (1000,),
    }
    return {
        f"efficientnet-b7/{scope}/{name}": shape
        for scope, shapes in scopes.items()
        for name, shape in shapes.items()
    }


def _inverted_residual(inputs, side, expansion, outputs):
    wide, squeezed = inputs * expansion, inputs // 4
    shapes = {
        "depthwise_conv2d/depthwise_kernel": (side, side, wide, 1),
        "se/conv2d/kernel": (1, 1, wide, squeezed),
        "se/conv2d/bias": (squeezed,),
        "se/conv2d_1/kernel": (1, 1, squeezed, wide),
        "se/conv2d_1/bias": (wide,),
    }
    if expansion == 1:
        shapes["conv2d/kernel"] = (1, 1, wide, outputs)
        return shapes | _batch_norms([wide, outputs])
    shapes["conv2d/kernel"] = (1, 1, inputs, wide)
    shapes["conv2d_1/kernel"] = (1, 1, wide, outputs)
    return shapes | _batch_norms([wide, wide, outputs])


def _batch_norms(sizes):
    """Those of one scope, numbered as TensorFlow numbers them."""
    shapes = {}
    for number, size in enumerate(sizes):
        layer = f"tpu_batch_normalization_{number}".removesuffix("_0")
        shapes |= {f"{layer}/{leaf}": (size,) for leaf in BATCH_NORM}
    return shapes
