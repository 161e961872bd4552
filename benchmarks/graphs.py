"""How `port` grows with a graph's nodes and its weights. TensorFlow writes the graphs."""

import sys
import tempfile
from pathlib import Path

import tensorflow as tf
from measure import measure

tf1 = tf.compat.v1
RUNS = 3


def checkpoint(prefix, blocks, width, *, trains):
    """Residual blocks of a dense layer, a layer norm and a GELU. Returns the number of nodes."""
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        x = tf1.placeholder("float32", (None, width), name="x")
        for number in range(blocks):
            with tf1.variable_scope(f"block{number}"):
                y = x @ tf1.get_variable("kernel", (width, width)) + tf1.get_variable("bias", width)
                beta, gamma = (
                    tf1.get_variable(f"norm/{name}", width) for name in ("beta", "gamma")
                )
                moments = tf.nn.moments(y, [-1], keepdims=True)
                x += tf.nn.gelu(tf.nn.batch_normalization(y, *moments, beta, gamma, 1e-3))
        x = tf.identity(x, name="y")
        saver = tf1.train.Saver()
        if trains:
            tf1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(x))
        session.run(tf1.global_variables_initializer())
        saver.save(session, str(prefix))
        return len(graph.get_operations())


def main():
    print("| Blocks | Width | Gradients | Nodes | Seconds | Peak MiB |\n|--:|--:|---|--:|--:|--:|")
    cases = [(1, 8, False), (100, 8, False), (1000, 8, False), (1000, 8, True), (8, 8192, False)]
    for blocks, width, trains in cases:
        with tempfile.TemporaryDirectory() as folder:
            prefix = Path(folder, "ckpt")
            nodes = checkpoint(prefix, blocks, width, trains=trains)
            port = [sys.executable, "-m", "lightconv", "port", prefix, Path(folder, "out")]
            runs = [measure([*port, "--outputs", "y", "--force"]) for _ in range(RUNS)]
        best = min(runs, key=lambda run: run.seconds)
        cells = [f"{blocks:,}", f"{width:,}", "yes" if trains else "no", f"{nodes:,}"]
        print(f"| {' | '.join(cells)} | {best.seconds:.2f} | {best.peak_mib:.0f} |", flush=True)


if __name__ == "__main__":
    main()
