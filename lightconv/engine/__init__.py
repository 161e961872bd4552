"""Moves bytes in bounded tiles: check, cut, cast, permute. It knows no format and no recipe."""
