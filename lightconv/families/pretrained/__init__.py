"""The files beside the weights that `transformers.from_pretrained` needs."""
