"""PyTorch's names and layouts for the layers of any model."""
