"""The files beside an output folder's weights: which are written, and which of the old ones go."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from lightconv.api import metadata
from lightconv.api.pipeline import Planned
from lightconv.api.reading import read_safetensors
from lightconv.core.text import quote
from lightconv.errors import OutputError, SourceError
from lightconv.families import family, library
from lightconv.families.pretrained import carrying
from lightconv.families.pretrained.carrying import STANDARD_FILES
from lightconv.families.pretrained.facts import Facts, FolderFiles
from lightconv.plan import auto
from lightconv.storage.local import LocalFile
from lightconv.writer.destination import Destination
from lightconv.writer.replacement import stays_inside

_FOLDER_FORMATS = ("safetensors", "pytorch")
"""Those that a model folder holds its weights in."""
_OUTRANK_A_VOCABULARY = ("added_tokens.json", "special_tokens_map.json", "tokenizer.json")


def wanted() -> list[str]:
    """Globs for the files to fetch together with the source, if the output is a folder."""
    shipped = {glob for known in family.families().values() for glob in known.shipped}
    return sorted({*shipped, *STANDARD_FILES})


def gather(planned: Planned, destination: Destination, earlier: Collection[str]) -> FolderFiles:
    """The side files to write. The plan gets a notice for each file that is left."""
    plan = planned.plan
    made = _folder_files(planned, destination.location)
    plan.notices.extend(made.notices)
    written = dict(made.files)

    # The model's standard files replace what is there. Any other file there is the user's own.
    replaceable = {*earlier, *plan.files, *(name for name in STANDARD_FILES if name in written)}
    for name in sorted({*STANDARD_FILES, *written} - replaceable):
        if not os.path.lexists(destination.location / name):
            continue
        path = quote(destination.path / name)
        if name in _OUTRANK_A_VOCABULARY and "tokenizer_config.json" in written:
            raise OutputError(
                f"{path} is not the new model's, and transformers would build the tokenizer from "
                "it. Move it away, or choose another folder."
            )
        written.pop(name, None)
        plan.notices.append(f"Left {path} alone. Check that it suits the new model.")
    return FolderFiles(files=written, originals=made.originals)


def _folder_files(planned: Planned, output: Path) -> FolderFiles:
    """What the plan or the recipe's family writes, or else what a model folder carries over."""
    plan, catalog, source = planned.plan, planned.catalog, planned.source
    if plan.files:
        return FolderFiles(files=dict(plan.files))
    if plan.recipe.model_type:
        facts = Facts(
            shapes={tensor.name: tensor.shape for tensor in plan.outputs},
            written_sources={key for tensor in plan.outputs for key in tensor.sources},
            options=plan.options,
            source=source,
            catalog=catalog,
            output=output,
            dtype=plan.settings.dtype,
        )
        with auto.offering_raw(plan.recipe):
            made: FolderFiles = family.families()[plan.recipe.model_type].call("files", facts)
        return made
    # The config of TensorFlow's or Flax's weights would build a model that cannot load them.
    if catalog.format not in _FOLDER_FORMATS or catalog.metadata.get("format") in ("tf", "flax"):
        return FolderFiles(files={})
    is_native = catalog.format == "pytorch" and plan.recipe is library.builtin("torch")
    if plan.recipe.keeps_unmatched or (is_native and "strip_prefix" not in plan.options):
        return carrying.carry(source, output=output, dtype=plan.settings.dtype)
    return FolderFiles(files={}, notices=carrying.name_uncarried(source, output=output))


def digests(written: Mapping[str, bytes]) -> dict[str, str]:
    """What a later run needs in order to recognise the files that have no standard name."""
    return {name: _digest(written[name]) for name in written if name not in STANDARD_FILES}


def earlier_files(destination: Destination) -> list[str]:
    """The side files of the folder's present model, which go with its weights.

    Its metadata may claim anything, so a name counts only if it is a standard one, or if the file
    lies inside the folder and still has the recorded content.
    """
    if not destination.holds_model:
        return []
    try:
        claims = read_safetensors(destination.location, destination.workspace.folder).metadata
    except SourceError:
        return []
    standard = [name for name in metadata.side_files(claims) if name in STANDARD_FILES]
    recorded = metadata.file_digests(claims)
    return standard + [
        name for name in recorded if _is_unchanged(destination.location, name, recorded[name])
    ]


def _is_unchanged(home: Path, name: str, digest: object) -> bool:
    path = home / name
    if not stays_inside(name) or not os.path.isfile(path):
        return False
    if Path(os.path.realpath(path)) != Path(os.path.realpath(home), name):
        return False  # A link leads elsewhere.
    try:
        return _digest(LocalFile(path).read_all()) == digest
    except SourceError:
        return False


def _digest(content: bytes) -> str:
    import hashlib  # It takes 3 ms, and few folders need it.

    return hashlib.sha256(content).hexdigest()
