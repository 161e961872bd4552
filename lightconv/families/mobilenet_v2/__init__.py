"""Slim's MobileNet v2."""
