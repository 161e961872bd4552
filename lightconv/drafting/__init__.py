"""Drafting a recipe, by pairing the state dict that `torch` would write with a model's.

1. `source` asks `torch`, and `modules` groups both state dicts, with the help of `names`.
2. `pairing` matches the modules, by `clues` and then by guessing.
3. `mapping` gives each of the model's tensors a value, with `fitting` and `biases`.
4. `rules` spells the values with `operations`, `series` folds them, and `recipe` writes the text.

No module reads a tensor's values, or knows any particular model.
"""
