"""A graph is built only on demand, and at a cost that grows with its nodes."""

import pytest
from support import graphs, keras_files, tfjs_files
from support.arrays import values
from support.cost import calls_made_by
from support.formats import constant, node
from support.keras_files import called, functional, layer
from support.roles import graph_of
from support.tflite_files import Model

import lightconv
from lightconv.graph.builder import Builder

MATRIX = values((4, 4))


def steps(count):
    """Each step reads the one before it, the first, and a kernel that all share."""
    for number in range(1, count):
        yield f"p{number}", "MatMul", f"n{number - 1}", "W"
        yield f"n{number}", "Add", f"p{number}", "n0"


def frozen(folder, count):
    nodes = [
        node("n0", "Placeholder"),
        constant("W", MATRIX),
        *(node(*one) for one in steps(count)),
    ]
    (folder / "m.pb").write_bytes(graphs.graph_def(nodes))
    return folder / "m.pb"


def tfjs(folder, count):
    nodes = [tfjs_files.node(*one) for one in [("n0", "Placeholder"), *steps(count)]]
    topology = tfjs_files.graph_topology(["W"], *nodes)
    return tfjs_files.model(folder, tfjs_files.entries({"W": MATRIX}), topology=topology)


def tflite(folder, count):
    graph = Model().subgraph()
    known = {"n0": graph.value("n0", (1, 4)), "W": graph.constant("W", MATRIX)}
    for name, kind, *operands in steps(count):
        kind = {"MatMul": "FULLY_CONNECTED", "Add": "ADD"}[kind]
        known[name] = graph.apply(kind, *map(known.get, operands), name=f"{name}/{kind}")
    graph.inputs.append(known["n0"])
    graph.outputs.append(known[name])
    return graph.model.write(folder / "m.tflite")


def keras(folder, count):
    calls = [[[f"n{number}", 0, 0]] for number in range(count - 1)]
    members = [
        called(layer("InputLayer", "n0")),
        called(layer("Dense", "fc", use_bias=False), *calls),
    ]
    for number in range(1, count):
        members.append(called(layer("Add", f"n{number}"), [["fc", number - 1, 0], ["n0", 0, 0]]))
    entry = functional("net", *members, outputs=[[f"n{count - 1}", 0, 0]])
    return keras_files.legacy(folder / "m.h5", {"fc": {"fc/kernel:0": (4, 4)}}, entry)


WRITERS = pytest.mark.parametrize("write", [frozen, tfjs, tflite, keras])


@WRITERS
def test_raw_builds_no_graph(tmp_path, out, monkeypatch, write):
    source = write(tmp_path, 3)
    monkeypatch.setattr(Builder, "__init__", None)
    lightconv.convert(source, out, recipe="raw")
    with pytest.raises(TypeError):
        graph_of(source)


@WRITERS
def test_ten_times_the_nodes_take_ten_times_the_calls(tmp_path, write):
    def calls(count):
        (tmp_path / str(count)).mkdir()
        source = write(tmp_path / str(count), count)

        def build():
            assert len(graph_of(source).nodes) >= 2 * count - 1

        return calls_made_by(build)

    calls(2)  # It imports.
    assert calls(1000) < 11 * calls(100)
