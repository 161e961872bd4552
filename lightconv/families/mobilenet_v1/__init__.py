"""Slim's MobileNet v1."""
