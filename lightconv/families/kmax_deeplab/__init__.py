"""kMaX-DeepLab."""
