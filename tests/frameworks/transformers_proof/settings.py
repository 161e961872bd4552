"""The configs of the tiny models. Sizes differ from each other wherever an architecture allows."""

# ruff: noqa: C408 (these are the keyword arguments of configs)

VOCABULARY = 53
IMAGE_SIZE = 32

# fmt: off
SIZES = {
    VOCABULARY: "vocab_size",
    24: "hidden_size d_model n_embd emb_dim dim",
    20: "intermediate_size d_ff dff d_inner n_inner hidden_dim ffn_dim encoder_ffn_dim mlp_dim",
    28: "decoder_ffn_dim decoder_intermediate_size output_embedding_size",
    16: "embedding_size input_embedding_size decoder_hidden_size intra_bottleneck_size",
    40: "max_position_embeddings n_positions max_target_positions "
        "max_encoder_position_embeddings max_decoder_position_embeddings",
    2: "num_hidden_layers num_layers n_layer n_layers decoder_layers num_attention_heads num_heads "
       "n_head n_heads attention_heads encoder_attention_heads decoder_attention_heads "
       "decoder_num_attention_heads",
    1: "encoder_layers num_decoder_layers decoder_num_hidden_layers",
    10: "projection_dim classifier_proj_size",
    6: "d_kv",
    8: "patch_size encoder_stride",
    IMAGE_SIZE: "image_size input_size",
}
"""A size, and the arguments of a config that get it."""

_TOKENS = dict(pad_token_id=1, bos_token_id=0, eos_token_id=2, decoder_start_token_id=2)
_SMALL = dict(hidden_size=24, intermediate_size=20, num_hidden_layers=2, num_attention_heads=2)
_TEXT = dict(_SMALL, vocab_size=VOCABULARY, max_position_embeddings=40)
_VISION = dict(_SMALL, image_size=IMAGE_SIZE, patch_size=8, num_channels=3)
_BERT = dict(_TEXT, model_type="bert")
_DECODER = dict(is_decoder=True, add_cross_attention=True)
_GPT2 = dict(_DECODER, model_type="gpt2", vocab_size=VOCABULARY, n_embd=16, n_layer=1, n_head=2)
_STAGES = dict(hidden_sizes=[8, 12, 16, 20], depths=[1, 2, 1, 1])
_SPEECH = dict(
    conv_dim=[6, 6], conv_stride=[3, 2], conv_kernel=[5, 3],
    num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2,
)
_CLIP_TEXT = dict(_TEXT, eos_token_id=2, bos_token_id=0)
_BLIP_TEXT = dict(_TEXT, encoder_hidden_size=24, bos_token_id=0, sep_token_id=2)
_GROUPS = dict(
    _VISION, depths=[1, 1, 1], num_hidden_layers=3,
    num_group_tokens=[6, 4, 0], num_output_groups=[6, 4, 4],
)
_SAM_VISION = dict(
    _VISION, output_channels=16, window_size=2, global_attn_indexes=[1], num_pos_feats=8, mlp_dim=20
)

SETTINGS = {
    "bart": _TOKENS,
    "blenderbot": _TOKENS,
    "blenderbot-small": _TOKENS,
    "blip": dict(text_config=_BLIP_TEXT, vision_config=_VISION, image_text_hidden_size=14),
    "blip_text_model": _BLIP_TEXT,
    "blip_vision_model": _VISION,
    "clip": dict(text_config=_CLIP_TEXT, vision_config=_VISION),
    "clip_text_model": _CLIP_TEXT,
    "convbert": dict(num_attention_heads=4, conv_kernel_size=3),
    "convnext": dict(_STAGES, patch_size=2),
    "convnextv2": dict(_STAGES, patch_size=2),
    "ctrl": dict(pad_token_id=1),
    "cvt": dict(embed_dim=[8, 12, 16], num_heads=[1, 2, 2], depth=[1, 2, 3], image_size=IMAGE_SIZE),
    "data2vec-vision": dict(
        num_hidden_layers=4, out_indices=[1, 2, 3, 4], pool_scales=[1, 2], auxiliary_channels=10,
        use_relative_position_bias=True,
    ),
    "deberta": dict(relative_attention=True, pos_att_type=["c2p", "p2c"], type_vocab_size=2),
    "deberta-v2": dict(
        relative_attention=True, pos_att_type=["c2p", "p2c"], position_buckets=8,
        norm_rel_ebd="layer_norm", share_att_key=True, position_biased_input=False,
    ),
    "dpr": dict(projection_dim=0),
    "encoder-decoder": dict(_TOKENS, encoder=_BERT, decoder=dict(_BERT, **_DECODER)),
    "esm": dict(pad_token_id=1, mask_token_id=2, position_embedding_type="rotary"),
    "flaubert": dict(n_langs=3, initializer_range=0.02),
    "funnel": dict(block_sizes=[1, 2], d_head=6),
    "gpt2": _TOKENS,
    "gptj": dict(_TOKENS, rotary_dim=4),
    "groupvit": dict(text_config=_CLIP_TEXT, vision_config=_GROUPS, projection_intermediate_dim=14),
    "groupvit_text_model": _CLIP_TEXT,
    "groupvit_vision_model": _GROUPS,
    "hubert": _SPEECH,
    "idefics": dict(
        additional_vocab_size=2, alpha_type="vector", qk_layer_norms=True,
        vision_config=dict(_VISION, embed_dim=24),
    ),
    "layoutlm": dict(max_2d_position_embeddings=30),
    "layoutlmv3": dict(coordinate_size=3, shape_size=6),
    "led": dict(_TOKENS, attention_window=4),
    "longformer": dict(attention_window=4),
    "lxmert": dict(
        l_layers=2, x_layers=1, r_layers=1, visual_feat_dim=14,
        num_qa_labels=9, num_object_labels=11, num_attr_labels=13,
    ),
    "marian": _TOKENS,
    "mbart": _TOKENS,
    "mistral": dict(num_attention_heads=4, num_key_value_heads=2, pad_token_id=1),
    "mobilebert": dict(num_feedforward_networks=2, embedding_size=10),
    "mobilevit": dict(
        hidden_sizes=[8, 12, 16], neck_hidden_sizes=[8, 8, 16, 16, 24, 24, 32], patch_size=2,
        image_size=64, aspp_out_channels=10,
    ),
    "openai-gpt": dict(pad_token_id=1),
    "pegasus": _TOKENS,
    "regnet": dict(_STAGES, groups_width=4),
    "resnet": _STAGES,
    "roformer": dict(embedding_size=24),
    "sam": dict(
        vision_config=_SAM_VISION,
        prompt_encoder_config=dict(hidden_size=16, image_size=IMAGE_SIZE, patch_size=8),
        mask_decoder_config=dict(
            hidden_size=16, mlp_dim=20, num_attention_heads=2, iou_head_hidden_dim=12
        ),
    ),
    "sam_vision_model": _SAM_VISION,
    "segformer": dict(_STAGES, num_attention_heads=[1, 2, 2, 2], image_size=64),
    "speech_to_text": dict(conv_channels=14, input_feat_per_channel=6, max_source_positions=40),
    "swiftformer": dict(depths=[1, 2, 1, 1], embed_dims=[8, 12, 16, 20]),
    "swin": dict(embed_dim=8, depths=[2, 2], num_heads=[1, 2], window_size=4, patch_size=4),
    "tapas": dict(num_aggregation_labels=4),
    "vision-encoder-decoder": dict(_TOKENS, encoder=dict(_VISION, model_type="vit"), decoder=_GPT2),
    "vision-text-dual-encoder": dict(
        text_config=_BERT, vision_config=dict(_VISION, model_type="vit")
    ),
    "wav2vec2": _SPEECH,
    "whisper": dict(_TOKENS, num_mel_bins=6, max_source_positions=10, begin_suppress_tokens=None),
    "xlm": dict(n_langs=3, initializer_range=0.02),
}
"""What a model type needs beyond `SIZES`."""

_UNTIED = dict(tie_word_embeddings=False)
_STABLE = dict(do_stable_layer_norm=True, feat_extract_norm="layer", conv_bias=True)

VARIANTS = {
    "AlbertForMaskedLM": {
        "groups": dict(num_hidden_layers=4, num_hidden_groups=2, inner_group_num=2)
    },
    "BertForSequenceClassification": {"trained": {}},
    "BertLMHeadModel": {"cross": _DECODER},
    "CamembertForCausalLM": {"cross": _DECODER},
    "BlipTextModel": {"encoder": dict(is_decoder=False)},
    "ConvNextModel": {"unscaled": dict(layer_scale_init_value=0.0)},
    "CvtModel": {
        "plain": dict(qkv_bias=[False] * 3, cls_token=[False] * 3),
        "mixed": dict(qkv_bias=[True, False, True]),
    },
    "RemBertForCausalLM": {"cross": _DECODER},
    "RobertaForCausalLM": {"cross": _DECODER},
    "RobertaPreLayerNormForCausalLM": {"cross": _DECODER},
    "XLMRobertaForCausalLM": {"cross": _DECODER},
    "ConvBertForMaskedLM": {"groups": dict(num_groups=2), "square": dict(embedding_size=24)},
    "Data2VecVisionModel": {
        "unscaled": dict(layer_scale_init_value=0.0),
        "shared": dict(
            use_relative_position_bias=False, use_shared_relative_position_bias=True,
            use_absolute_position_embeddings=True, use_mask_token=True,
        )
    },
    "DebertaModel": {"plain": dict(relative_attention=False, pos_att_type=None, type_vocab_size=0)},
    "DebertaV2Model": {
        "plain": dict(relative_attention=False, pos_att_type=None, norm_rel_ebd="none"),
        "conv": dict(conv_kernel_size=3, conv_act="gelu"),
        "grouped": dict(conv_kernel_size=3, conv_groups=2),
        "projected": dict(
            share_att_key=False, type_vocab_size=2, position_biased_input=True
        ),
    },
    "ElectraForMaskedLM": {"square": dict(embedding_size=24)},
    "EncoderDecoderModel": {
        "assembled": {},
        "gpt2": dict(decoder=_GPT2),
        "roberta": dict(
            encoder=dict(_TEXT, model_type="roberta"),
            decoder=dict(_TEXT, **_DECODER, model_type="roberta"),
        ),
    },
    "EsmForMaskedLM": {
        "absolute": dict(position_embedding_type="absolute", emb_layer_norm_before=True),
    },
    "ConvNextV2Model": {"shallow": dict(num_stages=1, hidden_sizes=[8], depths=[1])},
    "FunnelModel": {"factorized": dict(attention_type="factorized")},
    "GPT2LMHeadModel": {"cross": _DECODER},
    "HubertForCTC": {"stable": _STABLE},
    "IdeficsForVisionText2Text": {
        "resampler": dict(
            use_resampler=True,
            perceiver_config=dict(
                use_resampler=True, resampler_n_latents=3, resampler_depth=1,
                resampler_n_heads=2, resampler_head_dim=6,
            ),
        )
    },
    "MarianMTModel": {"scaled": dict(scale_embedding=True, activation_function="swish")},
    "MobileBertForMaskedLM": {
        "norm": dict(normalization_type="layer_norm"),
        "single": dict(num_feedforward_networks=1),
    },
    "MT5ForConditionalGeneration": {"deep": dict(num_decoder_layers=3, feed_forward_proj="relu")},
    "MistralModel": {"window": dict(sliding_window=3, rope_theta=500.0), "heads": dict(head_dim=8)},
    "OPTForCausalLM": {"projected": dict(word_embed_proj_dim=16, do_layer_norm_before=False)},
    "RegNetModel": {"x": dict(layer_type="x")},
    "ResNetModel": {
        "basic": dict(layer_type="basic"),
        "even": dict(layer_type="basic", embedding_size=8),
        "shallow": dict(hidden_sizes=[16], depths=[1]),
    },
    "SegformerModel": {"unreduced": dict(sr_ratios=[1] * 4, image_size=IMAGE_SIZE)},
    "SwinModel": {"shallow": dict(depths=[2], num_heads=[2])},
    "RoFormerForMaskedLM": {"projected": dict(embedding_size=16)},
    "T5ForConditionalGeneration": {
        "gated": dict(_UNTIED, feed_forward_proj="gated-gelu"),
        "deep": dict(num_decoder_layers=3),
    },
    "T5Model": {"deep": dict(num_decoder_layers=3, feed_forward_proj="gated-gelu")},
    "TapasForQuestionAnswering": {"weak": dict(num_aggregation_labels=0)},
    "VisionEncoderDecoderModel": {
        "assembled": {},
        "deit": dict(encoder=dict(_VISION, model_type="deit"), decoder=dict(_BERT, **_DECODER))
    },
    "VisionTextDualEncoderModel": {
        "assembled": {},
        "clip": dict(vision_config=dict(_VISION, model_type="clip_vision_model"))
    },
    "Wav2Vec2ForCTC": {"stable": _STABLE},
    "Wav2Vec2ForSequenceClassification": {"weighted": dict(use_weighted_layer_sum=True)},
    "BertForTokenClassification": {"decoder": dict(is_decoder=True)},
    "ConvBertModel": {"decoder": dict(is_decoder=True)},
    "ElectraModel": {"decoder": dict(is_decoder=True)},
    "LayoutLMModel": {"decoder": dict(is_decoder=True)},
    "RemBertModel": {"decoder": dict(is_decoder=True)},
    "RoFormerForCausalLM": {"decoder": dict(is_decoder=True)},
    "TapasModel": {"decoder": dict(is_decoder=True)},
    "DebertaForSequenceClassification": {"pooler": dict(pooler_hidden_act="tanh")},
    "ElectraForMultipleChoice": {"mean": dict(summary_type="mean", summary_activation="relu")},
    "ElectraForSequenceClassification": {"silu": dict(hidden_act="silu")},
    "ConvBertForSequenceClassification": {"silu": dict(hidden_act="silu")},
    "RoFormerForSequenceClassification": {"silu": dict(hidden_act="silu")},
    "XLNetForSequenceClassification": {"mean": dict(summary_type="mean")},
    "XLMForSequenceClassification": {"mean": dict(summary_type="mean", summary_activation="tanh")},
    "FlaubertModel": {"monolingual": dict(n_langs=1)},
    "ViTModel": {"pooler": dict(pooler_act="relu", head_dim=5)},
    "XLMModel": {"monolingual": dict(n_langs=1)},
}
"""Further cases of a class, with settings that add, remove or rearrange weights."""

MAIN_HEADS = (
    "ConditionalGeneration", "MTModel", "MaskedLM", "CausalLM", "LMHeadModel", "Text2Text",
    "ImageClassification", "CTC", "PreTraining", "Model",
)
"""The first of these that a model type has is also built with each switch of its config flipped."""

OTHER_VALUES = {
    "silu": "activation activation_function hidden_act ff_activation feat_extract_activation",
    0.05: "layer_norm_eps layer_norm_epsilon rms_norm_eps batch_norm_eps",
    3: "pad_token_id pad_index",
    4: "relative_attention_max_distance",
    "relative_key": "position_embedding_type",
}
"""A value, and the settings that the main class of a type is also built with it for."""

STRAY = dict(
    is_causal=False, rope_scaling=dict(rope_type="linear", factor=4.0), rope_theta=50.0,
    partial_rotary_factor=0.5,
)
"""Settings that any config can hold, and that PyTorch's classes may be alone in reading."""

INERT_SWITCHES = (
    "use_cache is_encoder_decoder is_decoder is_encoder is_folding_model apply_spec_augment "
    "ctc_zero_infinity onnx_export summary_ use_mems_ freeze_ norm_pix_loss use_resampler "
    "use_gumbel_ use_normalized_ average_logits_ select_one_ allow_empty_ disable_per_ init_cell_"
)
"""The beginnings of switches that bear on training or decoding alone, or need other settings."""
# fmt: on
