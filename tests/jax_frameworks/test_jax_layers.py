"""Models of Flax and Haiku give the outputs of their PyTorch twins."""

import pickle

import flax
import flax.linen as nn
import haiku as hk
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import torch
from flax import nnx
from support.arrays import values
from torch import nn as tn

import lightconv

TOLERANCE = 1e-5
IMAGES, SEQUENCES = values((2, 7, 6, 4)), values((2, 5, 8))
TOKENS = np.arange(10).reshape(2, 5)


def randomised(tree):
    """No weight stays at 0 or 1, and what may be a variance is positive."""

    def draw(path, leaf):
        name = jax.tree_util.keystr(path)
        drawn = 0.3 * values(leaf.shape, seed=name)
        is_float = np.issubdtype(leaf.dtype, np.floating)
        return leaf if not is_float else 1 + abs(drawn) if "var" in name else drawn

    return jax.tree_util.tree_map_with_path(draw, tree)


def of_flax(call, x, folder):
    """Saves the model whose compact method is `call`. Returns the file, and the outputs for `x`."""

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return call(x)

    variables = randomised(jax.eval_shape(Model().init, jax.random.key(0), x))
    (folder / "m").write_bytes(flax.serialization.to_bytes(variables))
    return folder / "m", jax.jit(Model().apply)(variables, x)


def of_haiku(call, x, folder):
    model = hk.without_apply_rng(hk.transform_with_state(call))
    params, state = randomised(jax.jit(model.init)(jax.random.key(0), x))
    (folder / "m").write_bytes(pickle.dumps({"params": params, "state": state}))
    return folder / "m", jax.jit(model.apply)(params, state, x)[0]


def assert_twin(saved, name, twin, x, run=None, *, channels_first=False, **options):
    """`twin` is that of the one layer, which is called `name`. `run` calls it, if not plainly."""
    source, expected = saved
    state = lightconv.load(source, recipe="torch", options=options, framework="pt")
    tn.ModuleDict({name: twin}).eval().load_state_dict(state)
    x = torch.from_numpy(x)
    with torch.no_grad():
        found = (run or type(twin).__call__)(twin, x.movedim(-1, 1) if channels_first else x)
    found = found.movedim(1, -1) if channels_first else found
    np.testing.assert_allclose(found, expected, rtol=0, atol=TOLERANCE)


def attend(twin, x):
    return twin(x, x, x)[0]


def flax_transposed(features, **settings):
    return nn.ConvTranspose(features, (3, 2), (2, 2), "VALID", **settings)


# Each has the layer, its twin, and any options.
ON_SEQUENCES = {
    "Dense": (lambda: nn.Dense(3), lambda: tn.Linear(8, 3)),
    "LayerNorm": (nn.LayerNorm, lambda: tn.LayerNorm(8, 1e-6)),
    "LayerNorm without scale": (
        lambda: nn.LayerNorm(use_scale=False),
        lambda: tn.LayerNorm(8, 1e-6),
    ),
    "RMSNorm": (nn.RMSNorm, lambda: tn.RMSNorm(8, 1e-6)),
    "PReLU": (nn.PReLU, tn.PReLU),
}
ON_MAPS = {
    "Conv": (lambda: nn.Conv(4, (3, 2), padding="VALID"), lambda: tn.Conv2d(4, 4, (3, 2))),
    "Conv of one filter": (lambda: nn.Conv(1, (3, 3)), lambda: tn.Conv2d(4, 1, 3, padding=1)),
    "Conv, depthwise": (
        lambda: nn.Conv(8, (3, 3), feature_group_count=4, use_bias=False),
        lambda: tn.Conv2d(4, 8, 3, padding=1, groups=4, bias=False),
    ),
    "ConvTranspose": (lambda: flax_transposed(5), lambda: tn.ConvTranspose2d(4, 5, (3, 2), 2)),
    "ConvTranspose, transposed": (
        lambda: flax_transposed(5, transpose_kernel=True),
        lambda: tn.ConvTranspose2d(4, 5, (3, 2), 2),
    ),
    "ConvTranspose, square": (
        lambda: flax_transposed(4),
        lambda: tn.ConvTranspose2d(4, 4, (3, 2), 2),
        ("transpose_kernel", "false"),
    ),
    "ConvTranspose, square and transposed": (
        lambda: flax_transposed(4, transpose_kernel=True),
        lambda: tn.ConvTranspose2d(4, 4, (3, 2), 2),
        ("transpose_kernel", "true"),
    ),
    "BatchNorm": (lambda: nn.BatchNorm(True), lambda: tn.BatchNorm2d(4)),
    "BatchNorm without bias": (
        lambda: nn.BatchNorm(True, use_bias=False),
        lambda: tn.BatchNorm2d(4),
    ),
    "GroupNorm": (lambda: nn.GroupNorm(2), lambda: tn.GroupNorm(2, 4, 1e-6)),
    "InstanceNorm": (nn.InstanceNorm, lambda: tn.InstanceNorm2d(4, 1e-6, affine=True)),
}


@pytest.mark.parametrize("case", ON_SEQUENCES | ON_MAPS)
def test_a_layer_of_flax(tmp_path, case):
    layer, twin, *options = (ON_SEQUENCES | ON_MAPS)[case]
    x, name = IMAGES if case in ON_MAPS else SEQUENCES, f"{type(layer()).__name__}_0"
    saved = of_flax(lambda x: layer()(x), x, tmp_path)
    assert_twin(saved, name, twin(), x, channels_first=case in ON_MAPS, **dict(options))


@pytest.mark.parametrize("shape", [(2, 9, 4), (2, 5, 4, 6, 4)])
def test_flaxs_convolutions_over_one_and_three_axes(tmp_path, shape):
    x, window = values(shape), (2,) * (len(shape) - 2)
    for kind in ("Conv", "ConvTranspose"):
        layer = getattr(nn, kind)
        saved = of_flax(lambda x, layer=layer: layer(3, window, padding="VALID")(x), x, tmp_path)
        twin = getattr(tn, f"{kind}{len(window)}d")(4, 3, 2)
        assert_twin(saved, f"{kind}_0", twin, x, channels_first=True)


def test_flaxs_table_attention_and_general_dense_layer(tmp_path):
    saved = of_flax(lambda x: nn.Embed(11, 3)(x), TOKENS, tmp_path)
    assert_twin(saved, "Embed_0", tn.Embedding(11, 3), TOKENS)

    saved = of_flax(lambda x: nn.MultiHeadAttention(2, name="attend")(x), SEQUENCES, tmp_path)
    assert_twin(saved, "attend", tn.MultiheadAttention(8, 2, batch_first=True), SEQUENCES, attend)

    saved = of_flax(lambda x: nn.DenseGeneral((2, 3), (-2, -1))(x), IMAGES, tmp_path)
    twin = tn.Linear(24, 6)
    assert_twin(
        saved, "DenseGeneral_0", twin, IMAGES, lambda m, x: m(x.flatten(2)).view(2, 7, 2, 3)
    )


def haiku_transposed(features, name=None):
    return hk.Conv2DTranspose(features, (3, 2), 2, padding="VALID", name=name)


OF_HAIKU = {
    "linear": (lambda x: hk.Linear(8)(x), lambda: tn.Linear(8, 8), SEQUENCES),
    "layer_norm": (lambda x: hk.LayerNorm(-1, True, True)(x), lambda: tn.LayerNorm(8), SEQUENCES),
    "rms_norm": (lambda x: hk.RMSNorm(-1)(x), lambda: tn.RMSNorm(8, 1e-5), SEQUENCES),
    "embed": (lambda x: hk.Embed(11, 3)(x), lambda: tn.Embedding(11, 3), TOKENS),
    "conv2_d": (lambda x: hk.Conv2D(4, 3)(x), lambda: tn.Conv2d(4, 4, 3, padding=1), IMAGES),
    "depthwise_conv2_d": (
        lambda x: hk.DepthwiseConv2D(2, 3)(x),
        lambda: tn.Conv2d(4, 8, 3, padding=1, groups=4),
        IMAGES,
    ),
    "conv2_d_transpose": (
        lambda x: haiku_transposed(4)(x),
        lambda: tn.ConvTranspose2d(4, 4, (3, 2), 2),
        IMAGES,
    ),
    "grow": (
        lambda x: haiku_transposed(5, "grow")(x),
        lambda: tn.ConvTranspose2d(4, 5, (3, 2), 2),
        IMAGES,
    ),
    "group_norm": (lambda x: hk.GroupNorm(2)(x), lambda: tn.GroupNorm(2, 4), IMAGES),
    "batch_norm": (
        lambda x: hk.BatchNorm(True, True, 0.9)(x, is_training=hk.running_init()),
        lambda: tn.BatchNorm2d(4),
        IMAGES,
    ),
}


@pytest.mark.parametrize("name", OF_HAIKU)
def test_a_layer_of_haiku(tmp_path, name):
    call, twin, x = OF_HAIKU[name]
    assert_twin(of_haiku(call, x, tmp_path), name, twin(), x, channels_first=x is IMAGES)


def test_haikus_attention(tmp_path):
    def call(x):
        return hk.MultiHeadAttention(2, 4, w_init=hk.initializers.Constant(0))(x, x, x)

    twin = tn.MultiheadAttention(8, 2, batch_first=True)
    assert_twin(
        of_haiku(call, SEQUENCES, tmp_path), "multi_head_attention", twin, SEQUENCES, attend
    )


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        x += nn.MultiHeadAttention(2)(nn.LayerNorm(1e-5)(x))
        return x + nn.Dense(8)(nn.relu(nn.Dense(12)(nn.LayerNorm(1e-5)(x)))), None


def flax_transformer(axis):
    def call(tokens):
        stack = nn.scan(
            Block, variable_axes={"params": axis}, split_rngs={"params": True}, length=3
        )
        return nn.Dense(4)(stack()(nn.Embed(11, 8)(tokens), None)[0])

    return lambda folder: of_flax(call, TOKENS, folder)


def haiku_transformer(folder):
    def block(x):
        normed = hk.LayerNorm(-1, True, True)(x)
        x += hk.MultiHeadAttention(2, 4, w_init=hk.initializers.Constant(0))(normed, normed, normed)
        hidden = hk.Linear(12)(hk.LayerNorm(-1, True, True)(x))
        return x + hk.Linear(8)(jax.nn.relu(hidden))

    def call(tokens):
        return hk.Linear(4)(hk.layer_stack(3)(block)(hk.Embed(11, 8)(tokens)))

    return of_haiku(call, TOKENS, folder)


@pytest.mark.parametrize("save", [flax_transformer(0), flax_transformer(1), haiku_transformer])
def test_a_draft_fills_a_transformer_from_a_stack(tmp_path, save):
    source, expected = save(tmp_path)
    settings = {"batch_first": True, "norm_first": True}
    blocks = [tn.TransformerEncoderLayer(8, 2, 12, **settings) for _ in range(3)]
    twin = tn.Sequential(tn.Embedding(11, 8), tn.Sequential(*blocks), tn.Linear(8, 4)).eval()
    lightconv.draft(source, tmp_path / "r.toml", like=twin)
    state = lightconv.load(source, recipe=tmp_path / "r.toml", allow_doubts=True, framework="pt")
    twin.load_state_dict(state)
    with torch.no_grad():
        np.testing.assert_allclose(twin(torch.from_numpy(TOKENS)), expected, rtol=0, atol=TOLERANCE)


def test_a_model_of_nnx_from_orbax(tmp_path):
    class Model(nnx.Module):
        def __init__(self, rngs):
            self.conv = nnx.Conv(4, 5, (3, 3), rngs=rngs)
            self.norm = nnx.BatchNorm(5, rngs=rngs)
            self.dropout = nnx.Dropout(0.5, rngs=rngs)

    model = Model(nnx.Rngs(0))
    model.eval()
    nnx.update(model, randomised(nnx.state(model, nnx.Any(nnx.Param, nnx.BatchStat))))
    with ocp.StandardCheckpointer() as saver:
        saver.save(tmp_path / "m", {"net": nnx.state(model)})
    twin = tn.ModuleDict({"conv": tn.Conv2d(4, 5, 3, padding=1), "norm": tn.BatchNorm2d(5)})
    saved = tmp_path / "m", model.norm(model.conv(IMAGES))
    assert_twin(saved, "net", twin, IMAGES, lambda m, x: m.norm(m.conv(x)), channels_first=True)
