"""Drafting a recipe from the names, shapes and order of two lists of weights.

The steps, each with the modules that take it:

1. Read both models, and group their weights into layers: `sides`, `layers`, `names`, `fusing`.
2. Pair the layers: `pairing` splits `pools` by `clues`, `order` and `hosts`, then by `guessing`.
3. Give each target tensor its `supply`: `mapping`, with `tensors`, `layouts`, `conventions`,
   `recurrent`, `biases`, `classifiers`, `siblings` and `doubts`. Without a target, `skeleton`
   does this.
4. Write the `recipe`: `rules`, then `folding` with `formulas` and `numbering`, then `text`.

No module reads a tensor's values, or knows any particular model.
"""
