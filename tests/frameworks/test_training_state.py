"""After real training, `weights` must write just what the framework calls the weights."""

import keras as keras3
import pytest
import tensorflow as tf
import tf_keras as keras2
from support.arrays import values

tf1 = tf.compat.v1


def contents(arrays):
    return sorted(array.tobytes() for array in arrays)


@pytest.mark.parametrize("keras", [keras2, keras3], ids=["keras2", "keras3"])
def test_a_stateful_model(tmp_path, convert, keras):
    inputs = keras.Input((3, 4), batch_size=2)
    steps = keras.layers.LSTM(2, stateful=True, return_sequences=True)(inputs)
    both = keras.layers.Bidirectional(keras.layers.GRU(2, stateful=True))(steps)
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Dropout(0.1)(both)))
    model.compile("nadam", "mse", metrics=["mae"])
    model.fit(values((2, 3, 4)), values((2, 1)), batch_size=2, verbose=0)

    others = {"step": tf.Variable(1), "loss": keras2.metrics.Mean(), "auc": keras2.metrics.AUC()}
    checkpoint = tf.train.Checkpoint(model=model, **others).save(str(tmp_path / "ckpt"))
    model.export(str(tmp_path / "export"))
    tf.saved_model.save(model, str(tmp_path / "saved"))
    for source in (checkpoint, tmp_path / "export", tmp_path / "saved"):
        assert contents(convert(source, recipe="weights").values()) == contents(model.get_weights())


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_tf1_optimizer_and_counter_with_names_of_their_own(tmp_path, convert, use_resource):
    def variable(value, name=None, **arguments):
        return tf1.Variable(value, name=name, use_resource=use_resource, **arguments)

    with tf.Graph().as_default(), tf1.Session() as session:
        kernel, gain = variable(values((3, 2)), "w"), variable(2.0, "gain", trainable=False)
        loss = tf.reduce_sum(tf1.placeholder("float32", (1, 3)) @ kernel) * gain
        tf1.summary.scalar("loss", loss)
        step, rate = variable(0, trainable=False), variable(0.1, "rate", trainable=False)
        decayed = tf1.train.exponential_decay(rate, step, 10, 0.9)
        tf1.train.AdamOptimizer(decayed, name="opt").minimize(loss, step)
        session.run(tf1.global_variables_initializer())
        source = tf1.train.Saver().save(session, str(tmp_path / "ckpt"))
    assert sorted(convert(source, recipe="weights")) == ["gain", "w"]
