"""Lays out safetensors files, and makes them appear whole or not at all. It knows no source."""
