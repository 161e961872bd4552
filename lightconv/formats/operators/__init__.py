"""Layers for the formats that hold only operators: TFLite, and TensorFlow.js's graph models."""
