"""Slim's Inception-v4."""
