import re
import sys
from collections import Counter
from unittest.mock import MagicMock

import numpy as np
import pytest
import tensorflow as tf
import torch
import vision_originals
from originals import save_tensors
from safetensors.torch import load_file
from support.arrays import values

import lightconv


def timm_model(name, **settings):
    # timm imports torchvision for other models; it has no build for every CPU-only PyTorch.
    stand_in = MagicMock(FrozenBatchNorm2d=type("Frozen", (), {}), ToTensor=object, Compose=object)
    parts = [
        "",
        ".ops",
        ".ops.misc",
        ".transforms",
        ".transforms.functional",
        ".models",
        ".models.feature_extraction",
        ".datasets",
    ]
    with pytest.MonkeyPatch.context() as patch:
        for part in parts:
            patch.setitem(sys.modules, f"torchvision{part}", stand_in)
        import timm

        return timm.create_model(name, **settings)


def slim_scopes(model):
    """Slim names a convolution by its block, its branch, its place there and its kernel."""
    blocks = [
        "1a",
        "2a",
        "2b",
        "3a",
        "4a",
        *(f"5{x}" for x in "abcde"),
        *(f"6{x}" for x in "abcdefgh"),
        *(f"7{x}" for x in "abcd"),
    ]
    used = Counter()
    for name, module in model.named_modules():
        if not isinstance(module, torch.nn.Conv2d):
            continue
        number, size = int(name.split(".")[1]), "x".join(map(str, module.kernel_size))
        block, found = blocks[number], re.search(r"branch(\d)", name)
        if number < 3:
            yield f"Conv2d_{block}_{size}", name, module
            continue
        branch = int(found[1]) if found else int(block == "3a")
        used[block, branch] += 1
        tag = "0" + "_abcde"[used[block, branch] + (branch == 3)]  # In branch 3 a pool comes first.
        if module.padding == (0, 0) and size == "3x3" and block != "3a":
            tag = "1a"
        yield f"Mixed_{block}/Branch_{branch}/Conv2d_{tag}_{size}", name, module


def test_the_slim_form_loads_strictly(tmp_path, out):
    model = timm_model("inception_v4", num_classes=1001)
    tensors = {"Logits/Logits/weights": values((1536, 1001)), "Logits/Logits/biases": values(1001)}
    kernels = {}
    for scope, name, conv in slim_scopes(model):
        shape = (*conv.kernel_size, conv.in_channels, conv.out_channels)
        kernels[name] = tensors[f"{scope}/weights"] = values(shape, seed=scope)
        tensors |= {
            f"{scope}/BatchNorm/{leaf}": values(shape[-1])
            for leaf in ("beta", "moving_mean", "moving_variance")
        }
    names = [f"InceptionV4/{name}" for name in tensors]
    tf.raw_ops.Save(filename=str(tmp_path / "m"), tensor_names=names, data=list(tensors.values()))

    assert lightconv.convert(tmp_path / "m", out).recipe == "inception-v4"
    model.load_state_dict(load_file(out), strict=True)
    for name, kernel in kernels.items():
        assert (
            model.get_submodule(name).weight.detach().numpy() == kernel.transpose(3, 2, 0, 1)
        ).all()


@pytest.mark.parametrize(
    ("variant", "name", "wider", "deeper"),
    [
        ("b2", "tf_efficientnet_b2", 1.1, 1.2),
        ("lite2", "tf_efficientnet_lite2", 1.1, 1.2),
        ("edgetpu-L", "tf_efficientnet_el", 1.2, 1.4),
    ],
)
def test_efficientnet_gives_equal_logits(tmp_path, out, variant, name, wider, deeper):
    background = int(variant.startswith("edgetpu"))
    variables, expected = vision_originals.efficientnet(
        variant, wider=wider, deeper=deeper, classes=1000 + background
    )
    save_tensors(variables, tmp_path / "model")

    lightconv.convert(tmp_path / "model", out, options={"target": "timm"})
    model = timm_model(name).eval()
    model.load_state_dict(load_file(out), strict=True)

    with torch.no_grad():
        found = model(torch.from_numpy(vision_originals.IMAGES).permute(0, 3, 1, 2))
    np.testing.assert_allclose(found, expected[:, background:], atol=1e-4)
