"""TensorFlow's operators, which its graphs, TFLite, TensorFlow.js and early Keras 2 all hold."""
