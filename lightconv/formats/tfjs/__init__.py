"""TensorFlow.js: a JSON manifest of weights, and the shards that hold their bytes end to end."""

from lightconv.formats.tfjs.finding import FORMAT

__all__ = ["FORMAT"]
