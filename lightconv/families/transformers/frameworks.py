"""The two frameworks whose classes transformers 5 has dropped, and what differs between them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from lightconv.core.catalog import Catalog
from lightconv.families.transformers import proven
from lightconv.families.transformers.quirks import (
    FLAX_QUIRKS,
    TENSORFLOW_QUIRKS,
    USUAL_IN_FLAX,
    Quirks,
)


@dataclass(frozen=True, kw_only=True)
class Framework:
    """One whose `save_pretrained` wrote the weights."""

    name: str
    format: str
    """That of its own files."""
    in_metadata: str
    """The `format` that it gives a safetensors file."""
    record: str
    """The file with its proven classes."""
    quirks: Mapping[str, Quirks]
    usual_quirks: Quirks

    @property
    def inventories(self) -> Mapping[str, proven.Inventory]:
        return proven.inventories(self.record)

    def quirks_of(self, model_type: str) -> Quirks:
        return self.quirks.get(model_type, self.usual_quirks)

    def proven_classes(self, config: Mapping[str, object]) -> list[str]:
        """Those of the model type that a config names."""
        inventory = self.inventories.get(str(config.get("model_type")))
        return list(inventory.heads) if inventory else []


TENSORFLOW = Framework(
    name="TensorFlow",
    format="hdf5",
    in_metadata="tf",
    record="proven_tf.toml",
    quirks=TENSORFLOW_QUIRKS,
    usual_quirks=Quirks(),
)
FLAX = Framework(
    name="Flax",
    format="flax",
    in_metadata="flax",
    record="proven_flax.toml",
    quirks=FLAX_QUIRKS,
    usual_quirks=USUAL_IN_FLAX,
)


def framework_of(catalog: Catalog) -> Framework | None:
    """The one that could have saved these weights."""
    in_metadata = catalog.metadata.get("format")
    for framework in (TENSORFLOW, FLAX):
        if framework.format == catalog.format or framework.in_metadata == in_metadata:
            return framework
    return None
