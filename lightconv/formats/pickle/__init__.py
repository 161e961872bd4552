"""Pickles, interpreted without importing or running anything that they name."""
