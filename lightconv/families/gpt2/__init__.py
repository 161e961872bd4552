"""The config and tokenizer of OpenAI's GPT-2."""

from __future__ import annotations

from lightconv.errors import SourceError
from lightconv.families.pretrained import tokenizers
from lightconv.families.pretrained.facts import Config, positive
from lightconv.families.pretrained.language_model import LanguageModel, usual_heads
from lightconv.families.pretrained.shapes import Shapes, layer_norm
from lightconv.families.pretrained.shipped import read_json_object, read_text
from lightconv.families.pretrained.tokenizers import Tokenizer

_END_OF_TEXT = "<|endoftext|>"
_OTHER_SETTINGS = {
    "attn_pdrop": float,
    "embd_pdrop": float,
    "resid_pdrop": float,
    "initializer_range": float,
    "scale_attn_weights": bool,
    "scale_attn_by_inverse_layer_idx": bool,
}


class GPT2(LanguageModel):
    model_type = "gpt2"
    config_files = ("hparams.json",)
    vocabulary_files = "encoder.json and vocab.bpe"

    def sizes(self) -> Config:
        return {
            "vocab_size": self.facts.rows("wte.weight"),
            "n_positions": self.facts.rows("wpe.weight"),
            "n_embd": self.facts.columns("wte.weight"),
            "n_layer": self.facts.count("h."),
            "n_inner": self.facts.columns("h.0.mlp.c_fc.weight"),
        }

    def check_sizes(self) -> None:
        openai_names = {"n_vocab": self.config["vocab_size"], "n_ctx": self.config["n_positions"]}
        self.original.require_sizes(openai_names | self.config)

    def add_settings(self) -> None:
        original, config = self.original, self.config
        (head_count,) = original.require(n_head=usual_heads(config["n_embd"]))
        config["n_head"] = positive("n_head", head_count, divides=config["n_embd"])
        config |= original.carry({"activation_function": "gelu_new", "layer_norm_epsilon": 1e-5})
        config |= original.carry_if_set(_OTHER_SETTINGS)

    def heads(self) -> dict[str, Shapes]:
        return {"GPT2LMHeadModel": {}}

    def tokenizer(self) -> Tokenizer | None:
        facts, config = self.facts, self.config
        encoder = facts.vocabulary_file("encoder.json", "vocab.json")
        merges = facts.vocabulary_file("vocab.bpe", "merges.txt")
        if encoder is None or merges is None:
            return None
        ids = read_json_object(encoder)
        if not all(type(number) is int and number >= 0 for number in ids.values()):
            raise SourceError(
                f"{encoder.label} does not map tokens to ids. Replace it with the model's own."
            )
        originals = {"vocab.json": encoder, "merges.txt": merges}
        contents = {name: read_text(file).encode() for name, file in originals.items()}
        vocabulary = tokenizers.Vocabulary(encoder.label, ids, contents, config["vocab_size"])

        settings = {"tokenizer_class": "GPT2Tokenizer", "model_max_length": config["n_positions"]}
        if _END_OF_TEXT not in ids:
            # Otherwise the tokenizer would add it, with an id that the model never saw.
            settings |= dict.fromkeys(("bos_token", "eos_token", "unk_token"))
        return vocabulary.tokenizer(settings, bos=_END_OF_TEXT, eos=_END_OF_TEXT)

    def shapes(self, architecture: str) -> Shapes:
        width = self.config["n_embd"]
        inner = self.config["n_inner"]
        shapes = layer_norm("ln_f", width)
        shapes["wte.weight"] = (self.config["vocab_size"], width)
        shapes["wpe.weight"] = (self.config["n_positions"], width)
        for number in range(self.config["n_layer"]):
            block = f"h.{number}"
            shapes |= layer_norm(f"{block}.ln_1", width)
            shapes |= _conv1d(f"{block}.attn.c_attn", inputs=width, outputs=3 * width)
            shapes |= _conv1d(f"{block}.attn.c_proj", inputs=width, outputs=width)
            shapes |= layer_norm(f"{block}.ln_2", width)
            shapes |= _conv1d(f"{block}.mlp.c_fc", inputs=width, outputs=inner)
            shapes |= _conv1d(f"{block}.mlp.c_proj", inputs=inner, outputs=width)
        return shapes


def _conv1d(name: str, *, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.weight": (inputs, outputs), f"{name}.bias": (outputs,)}


files = GPT2.files
