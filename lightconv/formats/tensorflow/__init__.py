"""TensorFlow's own files: bundles, V1 checkpoints and graphs."""
