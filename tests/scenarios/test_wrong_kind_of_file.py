"""A file that holds no weights to read is named for what it is."""

import os
import pickle

import pytest
from support import formats, models
from support.arrays import filled, values
from support.formats import SUFFIX, field

TENSORS = filled({"a/kernel": (4, 4), "a/bias": 4})
META_GRAPH = field(1, field(2, field(1, field(1, "Add"))) + field(5, "1.15.0")) + field(2, b"")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'node {\n  name: "x"\n}', "text graph"),
        (META_GRAPH, ".meta graph"),
        (field(1, 1) + field(2, META_GRAPH), "SavedModel"),
        (field(1, 8) + field(2, "pytorch") + field(7, b""), "ONNX"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch"),
        (b"Hello", "no known format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_is_named(tmp_path, refused, content, cause):
    (tmp_path / "model.pb").write_bytes(content)
    assert cause in refused(tmp_path / "model.pb")


def test_a_graph_that_was_never_frozen(tmp_path, checkpoint, refused, convert):
    checkpoint(TENSORS)
    source = formats.graph_of(
        tmp_path / "g.pb", [formats.node("w", "VariableV2"), formats.constant("k", values(2))]
    )
    for recipe in ("auto", "weights"):
        message = refused(source, "--recipe", recipe)
        assert "never frozen" in message
        assert "ckpt.index" in message
    assert list(convert(source, recipe="raw")) == ["k"]


@pytest.mark.parametrize("protocol", range(6))
def test_nothing_in_a_pickle_runs(tmp_path, refused, protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert ".mkdir'" in refused(formats.pickled(tmp_path / "m", {"w": MakesFolder()}, protocol))
    assert not (tmp_path / "ran").exists()


def test_a_recipe_for_other_names(checkpoint, refused):
    message = refused(
        checkpoint({name + SUFFIX: array for name, array in TENSORS.items()}),
        "--recipe",
        "bert",
    )
    assert "no tensor" in message
    assert "a/kernel" in message
    assert "--recipe gpt2 fits it" in refused(
        checkpoint(filled(models.gpt2())), "--recipe", "kmax-deeplab"
    )
