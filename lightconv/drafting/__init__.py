"""Drafting a recipe from the names, shapes and order of two lists of weights.

    weights ─layers→ layers ─pairing→ pairs ─supplies→ supplies ─rules→ rules ─text→ TOML

Nothing here reads a file or a value, or knows any particular model.
"""
