"""The config and tokenizer of OpenAI's GPT-2."""

from __future__ import annotations

from lightconv.errors import SourceError
from lightconv.families.pretrained.assembly import assemble
from lightconv.families.pretrained.encoder import usual_heads
from lightconv.families.pretrained.facts import Facts, positive
from lightconv.families.pretrained.model import Config, FolderFiles, Shapes, Tokenizer
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.families.pretrained.shapes import layer_norm
from lightconv.families.pretrained.shipped import read_json_object, read_text
from lightconv.families.pretrained.vocabulary import Vocabulary

_END_OF_TEXT = "<|endoftext|>"
_OTHER_SETTINGS = {
    "attn_pdrop": float,
    "embd_pdrop": float,
    "resid_pdrop": float,
    "initializer_range": float,
    "scale_attn_weights": bool,
    "scale_attn_by_inverse_layer_idx": bool,
}


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if a setting is unknown or wrong."""
    original = OriginalConfig(facts, "hparams.json")
    config: Config = {
        "vocab_size": facts.rows("wte.weight"),
        "n_positions": facts.rows("wpe.weight"),
        "n_embd": facts.columns("wte.weight"),
        "n_layer": facts.count("h."),
        "n_inner": facts.columns("h.0.mlp.c_fc.weight"),
    }
    openai_names = {"n_vocab": config["vocab_size"], "n_ctx": config["n_positions"]}
    original.require_sizes(openai_names | config)

    (head_count,) = original.require(n_head=usual_heads(config["n_embd"]))
    config["n_head"] = positive("n_head", head_count, divides=config["n_embd"])
    config["architectures"] = ["GPT2LMHeadModel"]
    config |= original.carry({"activation_function": "gelu_new", "layer_norm_epsilon": 1e-5})
    config |= original.carry_if_set(_OTHER_SETTINGS)
    original.report()
    return assemble(
        facts,
        model_type="gpt2",
        config=config,
        shapes=_shapes(config),
        tokenizer=_tokenizer(facts, config),
        vocabulary_files="encoder.json and vocab.bpe",
    )


def _shapes(config: Config) -> Shapes:
    width = config["n_embd"]
    inner = config["n_inner"]
    shapes = layer_norm("ln_f", width)
    shapes["wte.weight"] = (config["vocab_size"], width)
    shapes["wpe.weight"] = (config["n_positions"], width)
    for number in range(config["n_layer"]):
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


def _tokenizer(facts: Facts, config: Config) -> Tokenizer | None:
    encoder = facts.vocabulary_file("encoder.json", "vocab.json")
    merges = facts.vocabulary_file("vocab.bpe", "merges.txt")
    if encoder is None or merges is None:
        return None
    ids = read_json_object(encoder)
    if not all(type(number) is int and number >= 0 for number in ids.values()):
        raise SourceError(
            f"{encoder.label} does not map tokens to ids. Replace it with the model's own."
        )
    Vocabulary(label=encoder.label, ids=ids, embeddings=config["vocab_size"]).require_fit()

    settings = {"tokenizer_class": "GPT2Tokenizer", "model_max_length": config["n_positions"]}
    end_id = ids.get(_END_OF_TEXT)
    if end_id is None:
        # Otherwise the tokenizer would add it, with an id that the model never saw.
        settings |= dict.fromkeys(("bos_token", "eos_token", "unk_token"))
    return Tokenizer(
        files={"vocab.json": read_text(encoder).encode(), "merges.txt": read_text(merges).encode()},
        settings=settings,
        token_ids={"bos_token_id": end_id, "eos_token_id": end_id},
    )
