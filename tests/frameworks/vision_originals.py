"""MobileNet v2 and EfficientNet as TensorFlow computes them, under their original variable names.

These passes share nothing with the recipes. Given the same values, they have the variables and the
outputs of research/slim in tensorflow/models, and of the EfficientNets in tensorflow/tpu.
"""

import itertools
import math

import numpy as np
import tensorflow as tf

IMAGES = np.random.default_rng(0).uniform(-1, 1, (3, 64, 76, 3)).astype("float32")


class Layers:
    """Layers that draw their variables at random as they run, and keep them by name."""

    def __init__(self):
        self.variables = {}
        self._random = np.random.default_rng(1)

    def conv(self, x, name, width, *, size=1, stride=1):
        kernel = self._kernel(name, (size, size, x.shape[-1], width))
        return tf.nn.conv2d(x, kernel, stride, "SAME")

    def depthwise(self, x, name, *, size, stride):
        kernel = self._kernel(name, (size, size, x.shape[-1], 1))
        return tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "SAME")

    def dense(self, x, name, width):
        return x @ self._kernel(name, (x.shape[-1], width))

    def bias(self, x, name):
        return x + self._keep(name, self._random.normal(0, 0.3, x.shape[-1]))

    def norm(self, x, scope):
        """The statistics are near those of `x`, so that the image still counts at the end."""
        width = x.shape[-1]
        spread = self._random.uniform(1, 2, width)
        mean = self._keep(f"{scope}/moving_mean", np.mean(x, (0, 1, 2)))
        variance = self._keep(f"{scope}/moving_variance", np.var(x, (0, 1, 2)) * spread)
        gamma = self._keep(f"{scope}/gamma", self._random.uniform(0.5, 1.5, width))
        beta = self._keep(f"{scope}/beta", self._random.normal(0.3, 0.3, width))
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-3)

    def _kernel(self, name, shape):
        scale = math.prod(shape[:-1]) ** -0.5
        return self._keep(name, self._random.standard_normal(shape, "float32") * scale)

    def _keep(self, name, array):
        self.variables[name] = array.astype("float32")
        return self.variables[name]


def rounded(width):
    """Both projects round a width to a multiple of eight, and never down by more than a tenth."""
    nearest = max(8, int(width + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * width else nearest


# Width, blocks and stride of each stage.
_MOBILENET = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]


def mobilenet_v2(multiplier, *, classes, keeps_last_width=True):
    """Return the variables, and the logits for IMAGES, or with no classes the pooled features."""
    layers = Layers()

    def conv_norm(x, scope, width, **geometry):
        x = layers.conv(x, f"{scope}/weights", width, **geometry)
        return layers.norm(x, f"{scope}/BatchNorm")

    def block(start, scope, width, stride, *, expands):
        x = start
        if expands:
            x = tf.nn.relu6(conv_norm(x, f"{scope}/expand", 6 * x.shape[-1]))
        x = layers.depthwise(x, f"{scope}/depthwise/depthwise_weights", size=3, stride=stride)
        x = tf.nn.relu6(layers.norm(x, f"{scope}/depthwise/BatchNorm"))
        x = conv_norm(x, f"{scope}/project", width)
        return x + start if stride == 1 and width == start.shape[-1] else x

    x = tf.constant(IMAGES)
    x = tf.nn.relu6(conv_norm(x, "MobilenetV2/Conv", rounded(32 * multiplier), size=3, stride=2))
    scopes = _numbered("MobilenetV2/expanded_conv")
    for stage, (width, blocks, first_stride) in enumerate(_MOBILENET):
        for stride in [first_stride] + [1] * (blocks - 1):
            x = block(x, next(scopes), rounded(width * multiplier), stride, expands=stage > 0)
    last_multiplier = max(multiplier, 1) if keeps_last_width else multiplier
    x = tf.nn.relu6(conv_norm(x, "MobilenetV2/Conv_1", rounded(1280 * last_multiplier)))
    x = tf.reduce_mean(x, (1, 2), keepdims=True)
    if classes:
        x = layers.conv(x, "MobilenetV2/Logits/Conv2d_1c_1x1/weights", classes)
        x = layers.bias(x, "MobilenetV2/Logits/Conv2d_1c_1x1/biases")
    return layers.variables, x.numpy()[:, 0, 0]


# Width, blocks, stride, kernel size and expansion of each stage.
_EFFICIENTNET = [
    (16, 1, 1, 3, 1),
    (24, 2, 2, 3, 6),
    (40, 2, 2, 5, 6),
    (80, 3, 2, 3, 6),
    (112, 3, 1, 5, 6),
    (192, 4, 2, 5, 6),
    (320, 1, 1, 3, 6),
]
_EDGETPU = [
    (24, 1, 1, 3, 4),
    (32, 2, 2, 3, 8),
    (48, 4, 2, 3, 8),
    (96, 5, 2, 5, 8),
    (144, 4, 1, 5, 8),
    (192, 2, 2, 5, 8),
]


def efficientnet(variant, *, wider, deeper, classes):
    """Return the variables, and the logits for IMAGES."""
    layers = Layers()
    is_lite, is_edge = variant.startswith("lite"), variant.startswith("edgetpu")
    activate = tf.nn.relu6 if is_lite else tf.nn.relu if is_edge else tf.nn.swish

    def end(x, scope, width, **geometry):
        """The stem or the head, which Lite does not widen."""
        width = width if is_lite else rounded(width * wider)
        x = layers.conv(x, f"{scope}/conv2d/kernel", width, **geometry)
        return activate(layers.norm(x, f"{scope}/tpu_batch_normalization"))

    def excite(x, scope, squeezed):
        gate = tf.reduce_mean(x, (1, 2), keepdims=True)
        gate = layers.conv(gate, f"{scope}/conv2d/kernel", squeezed)
        gate = activate(layers.bias(gate, f"{scope}/conv2d/bias"))
        gate = layers.conv(gate, f"{scope}/conv2d_1/kernel", x.shape[-1])
        return x * tf.sigmoid(layers.bias(gate, f"{scope}/conv2d_1/bias"))

    def block(start, scope, *, width, stride, size, expansion, stage):
        convs = (f"{conv}/kernel" for conv in _numbered(f"{scope}/conv2d"))
        norms = _numbered(f"{scope}/tpu_batch_normalization")
        is_edge_start = is_edge and stage == 0
        inner = expansion * (width if is_edge_start else start.shape[-1])
        x = start
        if is_edge and stage < 3:
            x = layers.conv(x, next(convs), inner, size=size, stride=stride)
        else:
            if expansion > 1:
                x = activate(layers.norm(layers.conv(x, next(convs), inner), next(norms)))
            kernel = f"{scope}/depthwise_conv2d/depthwise_kernel"
            x = layers.depthwise(x, kernel, size=size, stride=stride)
        x = activate(layers.norm(x, next(norms)))
        if not (is_lite or is_edge):
            x = excite(x, f"{scope}/se", start.shape[-1] // 4)
        x = layers.norm(layers.conv(x, next(convs), width), next(norms))
        has_shortcut = stride == 1 and width == start.shape[-1] and not is_edge_start
        return x + start if has_shortcut else x

    top = f"efficientnet-{variant}"
    x = end(tf.constant(IMAGES), f"{top}/stem", 32, size=3, stride=2)
    scopes = (f"{top}/blocks_{number}" for number in itertools.count())
    stages = _EDGETPU if is_edge else _EFFICIENTNET
    for stage, (width, blocks, first_stride, size, expansion) in enumerate(stages):
        if not (is_lite and stage in (0, 6)):
            blocks = math.ceil(blocks * deeper)
        settings = {"size": size, "expansion": expansion, "stage": stage}
        for stride in [first_stride] + [1] * (blocks - 1):
            x = block(x, next(scopes), width=rounded(width * wider), stride=stride, **settings)
    x = tf.reduce_mean(end(x, f"{top}/head", 1280), (1, 2))
    x = layers.bias(layers.dense(x, f"{top}/head/dense/kernel", classes), f"{top}/head/dense/bias")
    return layers.variables, x.numpy()


def _numbered(name):
    """TensorFlow's names for layers of one kind: name, name_1, name_2 and so on."""
    yield name
    yield from (f"{name}_{number}" for number in itertools.count(1))
