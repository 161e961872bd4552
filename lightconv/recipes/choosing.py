"""Choosing the rule for a tensor that has two names: its key and its layer name."""

from __future__ import annotations

from lightconv.core.layout import Shape
from lightconv.recipes.matching import Match, Matcher
from lightconv.recipes.model import Recipe
from lightconv.recipes.spelling import Spelling


class Chooser:
    """Finds the one match that counts for each tensor."""

    def __init__(self, recipe: Recipe, matcher: Matcher, spelling: Spelling) -> None:
        self._recipe = recipe
        self._matcher = matcher
        self._spelling = spelling
        self._places = {rule: place for place, rule in enumerate(recipe.rules)}

    def match(self, key: str, shape: Shape) -> Match | None:
        """The match that fits if there is one, or else one that asks for another shape."""
        if not self._spelling.is_inside(key):
            return self._match_outside(key, shape)
        name, layer_name = self._spelling.name(key), self._spelling.layer_name(key)
        by_key = self._matcher.find(name, shape)
        if layer_name == name:
            return by_key
        by_layer = self._matcher.find(layer_name, shape)
        if by_key is None or by_layer is None:
            return by_key or by_layer
        if by_key.fits != by_layer.fits:
            return by_key if by_key.fits else by_layer
        if by_key.rule.uses_torch or by_layer.rule.uses_torch:
            # The earlier rule wins. One that fits both names takes the layer's, and no position.
            return min(by_layer, by_key, key=lambda match: self._places[match.steps[0].rule])
        return by_layer if self._recipe.layer_names_first else by_key

    def _match_outside(self, key: str, shape: Shape) -> Match | None:
        """Only the rules that a user adds to a family reach beyond the scope, as for a head."""
        name = self._spelling.name(key)
        recipe = self._recipe
        extends_family = recipe.mapper or not recipe.owns(recipe.rules[-1])
        if not extends_family or name in self._spelling.keys:
            return None
        match = self._matcher.find(name, shape)
        return match if match and self._recipe.owns(match.steps[0].rule) else None
