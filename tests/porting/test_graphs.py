"""What `port` makes of TensorFlow's graphs. tests/frameworks judges what the modules compute."""

import json
import random
import shlex

import numpy as np
import pytest
from support import formats, graphs, tfjs_files
from support.arrays import assert_same, load, values
from support.cost import calls_made_by
from support.formats import constant, node
from support.graphs import operation

import lightconv
from lightconv.formats.operators.compound import COMPOUND
from lightconv.formats.operators.tensorflow import OPERATORS

KERNEL, BIAS = values((4, 4)), values(4)
ROWS = operation("x", "Placeholder", _output_shapes=(-1, 4))
DENSE = [
    node("fc/MatMul", "MatMul", "x", "fc/kernel"),
    node("fc/BiasAdd", "BiasAdd", "fc/MatMul", "fc/bias"),
]
WEIGHTS = {"fc/kernel": KERNEL, "fc/bias": BIAS}
CONSTANTS = [constant(*pair) for pair in WEIGHTS.items()]
KEYS = """
strides ksize ksizes rates dilations padding axis num num_split block_size equation alpha fused_ops
squeeze_dims begin_mask data_format epsilon mode T type DstT num_bits min max boundaries seq_dim
kernel_type is_training shape
"""


@pytest.fixture
def frozen(tmp_path):
    def write(*nodes, functions=None):
        path = tmp_path / "frozen.pb"
        path.write_bytes(graphs.graph_def(nodes, functions))
        return path

    return write


@pytest.fixture
def checkpoint(tmp_path):
    def write(*nodes, saved=WEIGHTS):
        holders = [node(name, "VariableV2") for name in WEIGHTS]
        (tmp_path / "ckpt.meta").write_bytes(graphs.meta_graph([*holders, *nodes]))
        return formats.bundle(tmp_path / "ckpt", saved)

    return write


def pasted(message):
    """The flags that an error offers, on a line of their own."""
    return shlex.split(next(line for line in message.splitlines() if line.startswith("  --")))


def test_a_frozen_graph_needs_no_flags(frozen, port, folder):
    code = port(frozen(ROWS, *CONSTANTS, *DENSE, node("y", "Relu", "fc/BiasAdd")))
    assert "self.fc = nn.Linear(4, 4)" in code and "return F.relu(self.fc(x))" in code
    assert_same(load(folder / "model.safetensors"), {"fc.weight": KERNEL.T, "fc.bias": BIAS})


def test_a_graph_for_training_offers_flags_to_paste(checkpoint, refusal, cli, folder):
    source = checkpoint(
        ROWS,
        *DENSE,
        node("scores", "Softmax", "fc/BiasAdd"),
        node("labels", "Placeholder"),
        node("loss", "SquaredDifference", "scores", "labels"),
        node("gradients/loss", "Neg", "loss"),
        node("step", "ApplyGradientDescent", "fc/kernel", "rate", "gradients/loss"),
    )
    flags = pasted(refusal(source))
    assert flags == ["--inputs", "x", "--outputs", "scores"]
    assert cli("port", source, folder, *flags).status == 0
    assert cli("verify", source, folder).status == 0


def test_the_offered_output_of_a_layer_includes_its_bias(frozen, refusal):
    source = frozen(ROWS, *CONSTANTS, *DENSE, node("best", "NonMaxSuppressionV3", "fc/BiasAdd"))
    assert pasted(refusal(source)) == ["--inputs", "x", "--outputs", "fc/BiasAdd"]


def test_strings_and_tables_are_refused_with_the_ends_that_cut_them_off(
    frozen, refusal, cli, folder
):
    source = frozen(
        node("text", "Placeholder"),
        node("table", "HashTableV2"),
        node("words", "StringSplit", "text"),
        operation("x", "LookupTableFindV2", "table", "words:1", _output_shapes=(-1, 4)),
        *CONSTANTS,
        *DENSE,
        node("label", "AsString", "fc/BiasAdd"),
    )
    message = refusal(source)
    assert "'words' (StringSplit): it needs strings" in message
    assert "'x' (LookupTableFindV2): it looks values up in a table" in message
    assert pasted(message) == ["--inputs", "x", "--outputs", "fc/BiasAdd"]
    assert cli("port", source, folder, *pasted(message)).status == 0


@pytest.mark.parametrize(
    ("last", "words"),
    [
        (
            [node("noise", "RandomUniform", "fc/bias"), node("y", "Add", "fc/BiasAdd", "noise")],
            "draws at random",
        ),
        ([node("y", "Assign", "fc/bias", "fc/BiasAdd")], "it changes a variable"),
        ([node("y", "Neg", "gradients/dx"), node("gradients/dx", "Neg", "x")], "backward pass"),
        ([node("y", "Add", "fc/BiasAdd", "z"), node("z", "Neg", "y")], "(loop)"),
        ([node("y", "Dequantize", "fc/BiasAdd", "x", "x")], "(Dequantize)"),
        ([operation("y", "MaxPool", "x", ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2])], "(MaxPool)"),
    ],
)
def test_what_has_no_twin_is_named(checkpoint, refusal, last, words):
    assert words in refusal(checkpoint(ROWS, *DENSE, *last), "--outputs", "y")


def test_a_variable_that_was_not_saved_is_named(checkpoint, refusal):
    message = refusal(checkpoint(ROWS, *DENSE, saved={"fc/kernel": KERNEL}))
    assert "'fc/bias' (variable): the checkpoint does not have it" in message


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--outputs", "fc/BiasAd"], "Did you mean 'fc/BiasAdd'"),
        (["--outputs", "fc/BiasAdd:1"], "no value of the graph"),
        (["--inputs", "z"], "no value of the graph"),
        (["--inputs", "x,x:0"], "one value twice"),
        (["--inputs", "fc/bias", "--outputs", "fc/BiasAdd"], "Pass --inputs fc/bias,x"),
        (["--signature", "predict"], "Leave out --signature"),
    ],
)
def test_ends_that_are_not_there(frozen, refusal, flags, words):
    assert words in refusal(frozen(ROWS, *CONSTANTS, *DENSE), *flags)


def test_a_checkpoint_without_its_graph(tmp_path, refusal):
    assert ".meta file beside it" in refusal(formats.bundle(tmp_path / "ckpt", WEIGHTS))


def test_several_signatures_and_no_default(tmp_path, refusal, port):
    ends = [
        graphs.signature(key, {"rows": "x:0"}, {"out": f"fc/{key}:0"})
        for key in ("MatMul", "BiasAdd")
    ]
    content = graphs.saved_model([ROWS, *CONSTANTS, *DENSE], signatures=b"".join(ends))
    (tmp_path / "saved_model.pb").write_bytes(content)
    assert "Choose among 'BiasAdd', 'MatMul'" in refusal(tmp_path)
    code = port(tmp_path, signature="MatMul")
    assert "bias=False" in code and "def forward(self, rows: Tensor)" in code


def test_a_functions_node_does_not_take_a_name_of_the_main_graph(frozen, port):
    inner = (["a"], [node("y", "Tanh", "a")], "y:y:0")
    call = operation("PartitionedCall", "PartitionedCall", "fc/BiasAdd", f={"function": "f"})
    source = frozen(
        ROWS, *CONSTANTS, *DENSE, call, node("y", "Neg", "PartitionedCall"), functions={"f": inner}
    )
    assert "return -torch.tanh(" in port(source, outputs="y")


def test_a_stub_stands_for_an_operator(frozen, port):
    source = frozen(ROWS, *CONSTANTS, *DENSE, node("y", "Toy", "fc/BiasAdd", "fc/kernel"))
    assert "class Toy(nn.Module)" in port(source, unknown="stub")


def test_a_tensorflow_js_signature_names_the_ends(tmp_path, port):
    nodes = [
        ("x", "Placeholder"),
        ("a", "MatMul", "x", "W"),
        ("b", "Relu", "a"),
        ("c", "Tanh", "a"),
    ]
    topology = tfjs_files.graph_topology(["W"], *(tfjs_files.node(*one) for one in nodes))
    source = tfjs_files.model(tmp_path, tfjs_files.entries({"W": KERNEL}), topology=topology)
    signature = {
        "inputs": {"rows": {"name": "x:0"}, "unknown:0": {"name": "W:0"}},
        "outputs": {"bounded": {"name": "c:0"}, "plain": {"name": "a:0"}},
    }
    source.write_text(json.dumps({**json.loads(source.read_text()), "signature": signature}))
    code = port(source)
    assert "def forward(self, rows: Tensor)" in code and "return plain, bounded" in code


def test_folded_weights_take_little_memory_whatever_their_size(frozen, folder):
    kernel, gain = values((700, 500)), np.abs(values(500)) + 1
    steps = [node("root", "Rsqrt", "gain"), node("folded", "Mul", "root", "fc/kernel")]
    product = node("y", "MatMul", "x", "folded")
    source = frozen(
        node("x", "Placeholder"),
        constant("fc/kernel", kernel),
        constant("gain", gain),
        *steps,
        product,
    )
    lightconv.port(source, folder, max_memory="1MiB")
    (weight,) = load(folder / "model.safetensors").values()
    np.testing.assert_allclose(weight, (kernel / np.sqrt(gain)).T, rtol=1e-6)


def test_a_weight_that_doubles_at_each_step_is_not_folded_without_end(frozen, port):
    steps = [node(f"k{at + 1}", "Add", f"k{at}", f"k{at}") for at in range(200)]
    code = port(
        frozen(ROWS, constant("k0", values((4, 40))), *steps, node("y", "MatMul", "x", "k200"))
    )
    assert "nn.Linear" not in code


def test_any_operands_and_attributes_give_a_module_or_a_refusal(frozen, folder):
    numbers = [np.int32(-7), np.int32([0, 0]), np.int32([[1, -9], [2, 3]]), np.float32("nan")]
    numbers += [
        np.int32([1]),
        np.bool_(True),
        np.float32(0.5),
        np.zeros(0, "i4"),
        values((3, 3, 2, 4)),
    ]
    known = [constant(f"c{at}", array) for at, array in enumerate([*numbers, BIAS])]
    known += [operation("image", "Placeholder", _output_shapes=(-1, -1, 8, 2)), ROWS]
    known += [node("any", "Placeholder"), node("sizes", "Shape", "image")]
    odd = [
        0,
        1 << 40,
        0.5,
        "x",
        "__import__('os')",
        "SAME",
        [],
        [0, 0, 0, 0],
        [1] * 4,
        True,
        (1, 2),
    ]
    control = ["If", "While", "Assign", "PlaceholderWithDefault", "Identity", "LoopCond"]
    kinds, keys, rng = [*OPERATORS, *COMPOUND, *control], KEYS.split(), random.Random(0)
    for kind in kinds:
        names = ["image", "x", "any", "sizes", *(f"c{at}" for at in range(10))]
        nodes = []
        for number in range(16):
            attributes = {rng.choice(keys): rng.choice(odd) for _ in range(6)}
            operands = rng.choices(names, k=rng.randrange(5))
            nodes.append(
                operation(
                    f"n{number}", rng.choice([kind, rng.choice(kinds)]), *operands, **attributes
                )
            )
            names.append(f"n{number}")
        try:
            lightconv.port(
                frozen(*known, *nodes), folder, outputs=names[14:], unknown="stub", force=True
            )
        except lightconv.LightconvError:
            continue
        code = (folder / "model.py").read_text("ascii")
        compile(code, "model.py", "exec")
        assert "__import__(" not in code.replace("\"__import__('os')\"", "")


def block(number):
    """A dense layer, a layer norm that is spelt out, and a sum with the block's input."""
    x, at = f"b{number - 1}/out" if number else "x", f"b{number}/"
    steps = {
        "MatMul": ("MatMul", x, "fc/kernel"),
        "mean": ("Mean", at + "MatMul", "axis"),
        "squares": ("SquaredDifference", at + "MatMul", at + "mean"),
        "variance": ("Mean", at + "squares", "axis"),
        "padded": ("Add", at + "variance", "eps"),
        "inverse": ("Rsqrt", at + "padded"),
        "centred": ("Sub", at + "MatMul", at + "mean"),
        "norm": ("Mul", at + "centred", at + "inverse"),
        "out": ("Add", at + "norm", x),
    }
    return [operation(at + name, *step, keep_dims=True) for name, step in steps.items()]


def test_the_cost_follows_the_nodes_and_not_the_gradients(checkpoint, folder):
    def calls(blocks, gradients=0):
        nodes = [ROWS, constant("axis", np.int32(-1)), constant("eps", np.float32(1e-3))]
        nodes += [one for number in range(blocks) for one in block(number)]
        nodes += [node(f"gradients/n{at}", "Mul", "x", "x") for at in range(gradients)]
        source, settings = checkpoint(*nodes), {"outputs": f"b{blocks - 1}/out", "threads": 1}
        return calls_made_by(lambda: lightconv.port(source, folder, force=True, **settings))

    calls(2)  # It imports.
    assert "nn.LayerNorm(4" in (folder / "model.py").read_text()
    few = calls(30)
    assert calls(300) < 11 * few
    assert calls(30, gradients=2 * 30 * 9) < 1.1 * few
