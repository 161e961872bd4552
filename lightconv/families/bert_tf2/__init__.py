"""BERT from the TensorFlow Model Garden and from TF Hub."""
