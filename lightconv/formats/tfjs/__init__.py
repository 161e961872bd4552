"""TensorFlow.js: how a model's JSON is recognised, and how a shard leads to it."""

from __future__ import annotations

import re
from pathlib import PurePath

from lightconv.core.text import listing, printable
from lightconv.errors import SourceError
from lightconv.locate.format import Finder, Format, Found, Rank, Sample, Search, reader_in
from lightconv.locate.search import visible

_USUAL_NAMES = ("model.json", "weights_manifest.json")
_USUAL_SHARD = re.compile(r"group\d+-shard\d+of\d+(?:\.bin)?")
# The manifest usually follows the topology, far beyond the head of the file.
_MODEL_KEY = re.compile(r'"(?:modelTopology|weightsManifest)"\s*:|"(?:layers|graph)-model"')
_BARE_MANIFEST = re.compile(r'\[\s*\{\s*"(?:paths|weights)"\s*:\s*\[')
_MANIFEST_CONTENT = re.compile(r'"shape"\s*:|-shard\d')


def _sniff(sample: Sample) -> bool:
    text = sample.head.decode("utf-8-sig", "replace").lstrip()
    if text.startswith("{"):
        return bool(_MODEL_KEY.search(text))
    return bool(_BARE_MANIFEST.match(text) and _MANIFEST_CONTENT.search(text))


class _ManifestFinder(Finder):
    def resolve(self, search: Search, path: PurePath) -> Found | None:
        """The model beside a shard that lists it."""
        is_usual = self.is_raw_part(path.name)
        if not search.store.is_file(path) or (not is_usual and search.format_of(path)):
            return None
        search.store.look_for(path.parent, _USUAL_NAMES)
        files = filter(search.store.is_file, visible(search.store, path.parent))
        models = [file for file in files if _lists(search, file, path.name)]
        if len(models) > 1:
            raise SourceError(
                f"{printable(path)} is a shard of several models. Pass one:{listing(models)}"
            )
        return Found(FORMAT, models[0]) if models else None

    def is_raw_part(self, name: str) -> bool:
        return bool(_USUAL_SHARD.fullmatch(name))

    def explain(self, search: Search, path: PurePath) -> SourceError | None:
        files = [path] if search.store.is_file(path) else visible(search.store, path)
        shard = next((file for file in files if self.is_raw_part(file.name)), None)
        if shard is None:
            return None
        return SourceError(
            f"{printable(shard)} is a shard of a TensorFlow.js model, and no sound model.json "
            "beside it lists it. Only that file tells the tensors apart; download it too."
        )


def _lists(search: Search, file: PurePath, shard: str) -> bool:
    """Whether `file` is the JSON of a model that has this shard."""
    from lightconv.formats.tfjs import manifest

    if file.suffix != ".json" or search.format_of(file) is not FORMAT:
        return False
    try:
        groups = manifest.parse(search.store.blob(file)).groups
    except SourceError:
        return False  # Its damage is reported if the user names it.
    return any(PurePath(path) == PurePath(shard) for group in groups for path in group.paths)


FORMAT = Format(
    name="tfjs",
    description="a TensorFlow.js model",
    rank=Rank.OTHER_MODEL,
    sniff=_sniff,
    find=_ManifestFinder(),
    read=reader_in(f"{__name__}.reader"),
    usual_names=_USUAL_NAMES,
)
