"""The config and tokenizer of XLNet."""

from __future__ import annotations

from lightconv.core.spelling import option
from lightconv.core.text import quote
from lightconv.errors import PlanError
from lightconv.families.pretrained import heads, sentence_piece
from lightconv.families.pretrained.assembly import assemble
from lightconv.families.pretrained.facts import SINGLE_FILE, Facts
from lightconv.families.pretrained.heads import Architecture
from lightconv.families.pretrained.model import Config, FolderFiles, Shapes, Tokenizer
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.families.pretrained.shapes import layer_norm, linear
from lightconv.families.pretrained.vocabulary import WITH_SEGMENTS, is_uncased, special_tokens

# XLNet's gelu is the tanh approximation.
_ACTIVATIONS = {"gelu": "gelu_new", "gelu_new": "gelu_new", "relu": "relu"}
_SCORES = "logits_proj.weight"
_SUMMARY = "sequence_summary.summary"


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if a setting is unknown, wrong or unsupported."""
    original = OriginalConfig(facts, "xlnet_config.json", "config.json", "*xlnet*config*.json")
    config = _sizes(facts)
    original.require_sizes({"n_token": config["vocab_size"], **config})
    original.get("untie_r")  # The tensors tell it, and each layer has been given its own.

    (activation,) = original.require(ff_activation="gelu")
    if activation not in _ACTIVATIONS:
        raise PlanError(
            f"ff_activation is {quote(activation)}, which XLNet does not have. The usual one is "
            f"{option(ff_activation='gelu')}."
        )
    config["ff_activation"] = _ACTIVATIONS[activation]
    config["tie_word_embeddings"] = not facts.has("lm_loss.weight")
    config |= original.carry({"clamp_len": -1, "dropout": 0.1, "layer_norm_eps": 1e-12})
    config |= original.carry_if_set({"attn_type": str, "mem_len": int, "same_length": bool})

    architecture = heads.choose(facts, _architectures(facts, config))
    config |= heads.settings(architecture, original)
    if _SCORES in architecture.head:
        config["summary_type"] = original.require(summary_type="last")[0]
        config["summary_use_proj"] = facts.has(f"{_SUMMARY}.weight")
        config["summary_activation"] = "tanh" if config["summary_use_proj"] else "linear"
    original.report()
    return assemble(
        facts,
        model_type="xlnet",
        config=config,
        shapes=_shapes(config) | architecture.head,
        tokenizer=_tokenizer(facts, config),
        vocabulary_files="a SentencePiece .model",
    )


def _sizes(facts: Facts) -> Config:
    width, head_count, head_width = facts.shape("transformer.layer.0.rel_attn.q", rank=3)
    if head_count * head_width != width:
        raise PlanError(
            f"transformers needs heads that add up to the width, and {head_count} heads of "
            f"{head_width} are not {width}. For a model class of your own, {SINGLE_FILE}."
        )
    return {
        "vocab_size": facts.rows("transformer.word_embedding.weight"),
        "d_model": width,
        "n_head": head_count,
        "d_head": head_width,
        "d_inner": facts.rows("transformer.layer.0.ff.layer_1.weight"),
        "n_layer": facts.count("transformer.layer."),
    }


def _architectures(facts: Facts, config: Config) -> list[Architecture]:
    width = config["d_model"]
    labels = facts.rows(_SCORES) if facts.has(_SCORES) else 0
    scores = linear("logits_proj", inputs=width, outputs=labels)
    if facts.has(f"{_SUMMARY}.weight"):
        scores |= linear(_SUMMARY, inputs=width, outputs=width)
    is_race = any(f"/{key}".endswith("/logits/dense/kernel") for key in facts.catalog.tensors)
    scorer = "XLNetForMultipleChoice" if is_race else "XLNetForSequenceClassification"
    answers = {
        **linear("start_logits.dense", inputs=width, outputs=1),
        **linear("end_logits.dense_0", inputs=2 * width, outputs=width),
        **layer_norm("end_logits.LayerNorm", width),
        **linear("end_logits.dense_1", inputs=width, outputs=1),
        **linear("answer_class.dense_0", inputs=2 * width, outputs=width),
        "answer_class.dense_1.weight": (1, width),
    }
    words: Shapes = {"lm_loss.bias": (config["vocab_size"],)}
    if not config["tie_word_embeddings"]:
        words["lm_loss.weight"] = (config["vocab_size"], width)
    return [
        Architecture(name=scorer, head=scores, has_pooler=False, labels=labels),
        Architecture(name="XLNetForQuestionAnswering", head=answers, has_pooler=False),
        Architecture(name="XLNetLMHeadModel", head=words, has_pooler=False),
        Architecture(name="XLNetModel", head={}, has_pooler=False),
    ]


def _shapes(config: Config) -> Shapes:
    width = config["d_model"]
    inner = config["d_inner"]
    by_head = (config["n_head"], config["d_head"])
    shapes: Shapes = {
        "transformer.word_embedding.weight": (config["vocab_size"], width),
        "transformer.mask_emb": (1, 1, width),
    }
    for number in range(config["n_layer"]):
        layer = f"transformer.layer.{number}"
        shapes |= {f"{layer}.rel_attn.{unit}": (width, *by_head) for unit in "qkvor"}
        shapes |= {f"{layer}.rel_attn.r_{kind}_bias": by_head for kind in "wrs"}
        shapes[f"{layer}.rel_attn.seg_embed"] = (2, *by_head)
        shapes |= layer_norm(f"{layer}.rel_attn.layer_norm", width)
        shapes |= linear(f"{layer}.ff.layer_1", inputs=width, outputs=inner)
        shapes |= linear(f"{layer}.ff.layer_2", inputs=inner, outputs=width)
        shapes |= layer_norm(f"{layer}.ff.layer_norm", width)
    return shapes


def _tokenizer(facts: Facts, config: Config) -> Tokenizer | None:
    model = sentence_piece.find(facts, embeddings=config["vocab_size"])
    if model is None:
        return None
    vocabulary = model.vocabulary
    special = special_tokens(vocabulary, framing=("cls", "sep"), optional=("pad", "mask"))
    # transformers would append any of these that the vocabulary lacks.
    ends = {"bos_token": "<s>", "eos_token": "</s>"}
    special |= {role: token if token in vocabulary.ids else None for role, token in ends.items()}
    settings = {
        "tokenizer_class": "XLNetTokenizer",
        "do_lower_case": is_uncased(facts, vocabulary),
        "unk_id": vocabulary.id_of(special["unk_token"]),
        "additional_special_tokens": sorted({"<eod>", "<eop>"} & vocabulary.ids.keys()),
        **special,
        **WITH_SEGMENTS,
    }
    token_ids = {
        f"{role}_id": vocabulary.id_of(special[role])
        for role in ("pad_token", "bos_token", "eos_token")
    }
    return Tokenizer(files={"spiece.model": model.content}, settings=settings, token_ids=token_ids)
