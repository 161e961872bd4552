"""Tiny models with the names of the real families, as {name: shape}."""

from support import manifests

NORM = ("gamma", "beta", "moving_mean", "moving_variance")


def efficientnet(variant, blocks, simple, classes=10):
    """The first `simple` blocks have no expansion, or in EdgeTPU are fused."""
    edge, shapes = (
        "edgetpu" in variant,
        {"head/dense/kernel": (2, classes), "head/dense/bias": classes},
    )
    for scope in ["stem", "head", *(f"blocks_{n}" for n in range(blocks))]:
        convs = norms = 1
        if scope.startswith("blocks"):
            is_simple = int(scope[7:]) < simple
            convs, norms = (1 + edge, 2) if is_simple else (2, 3)
            if not (edge and is_simple):
                shapes[f"{scope}/depthwise_conv2d/depthwise_kernel"] = (3, 3, 2, 1)
            for conv in () if edge else ("conv2d", "conv2d_1"):
                shapes |= {f"{scope}/se/{conv}/kernel": (1, 1, 2, 2), f"{scope}/se/{conv}/bias": 2}
        shapes |= {f"{scope}/conv2d{k}/kernel": (1, 1, 2, 2) for k in ["", "_1"][:convs]}
        shapes |= {
            f"{scope}/tpu_batch_normalization{k}/{leaf}": 2
            for k in ["", "_1", "_2"][:norms]
            for leaf in NORM
        }
    return {f"efficientnet-{variant}/{name}": shape for name, shape in shapes.items()}


def detectron(sizes=(3, 4, 6, 3), fpn=True):
    convs, kernel = [], (2, 2, 1, 1)
    for stage, size in enumerate(sizes, 2):
        convs += [f"res{stage}_0_branch1"]
        convs += [f"res{stage}_{block}_branch2{x}" for block in range(size) for x in "abc"]
    shapes = {"conv1_w": kernel, "res_conv1_bn_s": 2, "res_conv1_bn_b": 2}
    for conv in convs:
        shapes |= {f"{conv}_w": kernel, f"{conv}_bn_s": 2, f"{conv}_bn_b": 2}
    for stage, size in enumerate(sizes if fpn else (), 2):
        last = f"res{stage}_{size - 1}_sum"
        for conv in (f"fpn_inner_{last}{'_lateral' * (stage < 5)}", f"fpn_{last}"):
            shapes |= {f"{conv}_w": kernel, f"{conv}_b": 2}
    return shapes


def mobilenet(width=2):
    shapes = {"Logits/Conv2d_1c_1x1/weights": (1, 1, width, 5), "Logits/Conv2d_1c_1x1/biases": 5}
    for layer in ["0", *(f"{n}_{kind}wise" for n in range(1, 14) for kind in ("depth", "point"))]:
        leaf, last = ("depthwise_weights", 1) if "depth" in layer else ("weights", width)
        shapes[f"Conv2d_{layer}/{leaf}"] = (3, 3, width, last)
        shapes |= {f"Conv2d_{layer}/BatchNorm/{leaf}": width for leaf in NORM}
    return {f"MobilenetV1/{name}": shape for name, shape in shapes.items()}


def _dense(scope, inputs, outputs):
    return {f"{scope}/kernel": (inputs, outputs), f"{scope}/bias": outputs}


def _norm(scope, width):
    return {f"{scope}/gamma": width, f"{scope}/beta": width}


def _embeddings(width):
    sizes = {"word": 12, "position": 16, "token_type": 2}
    tables = {f"bert/embeddings/{kind}_embeddings": (size, width) for kind, size in sizes.items()}
    return tables | _norm("bert/embeddings/LayerNorm", width) | _dense("bert/pooler/dense", 8, 8)


def head(scope, outputs):
    return {f"{scope}output_weights": (outputs, 8), f"{scope}output_bias": outputs}


def masked_lm(width=8):
    transform = _dense("cls/predictions/transform/dense", 8, width)
    return (
        transform
        | _norm("cls/predictions/transform/LayerNorm", width)
        | {"cls/predictions/output_bias": 12}
    )


def bert(layers=2):
    shapes = _embeddings(8)
    for at in (f"bert/encoder/layer_{n}" for n in range(layers)):
        for unit in ("self/query", "self/key", "self/value", "output/dense"):
            shapes |= _dense(f"{at}/attention/{unit}", 8, 8)
        shapes |= _dense(f"{at}/intermediate/dense", 8, 20) | _dense(f"{at}/output/dense", 20, 8)
        shapes |= _norm(f"{at}/attention/output/LayerNorm", 8) | _norm(f"{at}/output/LayerNorm", 8)
    return shapes


def albert():
    at = "bert/encoder/transformer/group_0/inner_group_0"
    shapes = _embeddings(4) | _dense("bert/encoder/embedding_hidden_mapping_in", 4, 8)
    for unit in ("self/query", "self/key", "self/value", "output/dense"):
        shapes |= _dense(f"{at}/attention_1/{unit}", 8, 8)
    shapes |= _dense(f"{at}/ffn_1/intermediate/dense", 8, 20)
    shapes |= _dense(f"{at}/ffn_1/intermediate/output/dense", 20, 8)
    return shapes | _norm(f"{at}/LayerNorm", 8) | _norm(f"{at}/LayerNorm_1", 8)


def gpt2():
    shapes = {"model/wte": (12, 8), "model/wpe": (16, 8), "model/ln_f/g": 8, "model/ln_f/b": 8}
    convs = {
        "attn/c_attn": (8, 24),
        "attn/c_proj": (8, 8),
        "mlp/c_fc": (8, 32),
        "mlp/c_proj": (32, 8),
    }
    for at in ("model/h0", "model/h1"):
        shapes |= {f"{at}/ln_{n}/{leaf}": 8 for n in (1, 2) for leaf in "gb"}
        for name, shape in convs.items():
            shapes |= {f"{at}/{name}/w": (1, *shape), f"{at}/{name}/b": shape[1]}
    return shapes


def t5(first_release):
    norm, final = ("layer_norm", "final_layer_norm") if first_release else ("rms_norm",) * 2
    shapes = {"shared/embedding": (12, 8)} | (
        {} if first_release else {"decoder/logits/kernel": (8, 12)}
    )
    for stack, blocks, kinds in (("encoder", 2, ["Self"]), ("decoder", 1, ["Self", "EncDec"])):
        shapes[f"{stack}/{final}/scale"] = 8
        shapes[f"{stack}/block_000/layer_000/SelfAttention/relative_attention_bias"] = (2, 32)
        for at in (f"{stack}/block_{n:03}/layer_00" for n in range(blocks)):
            for number, kind in enumerate(kinds):
                shapes |= {
                    f"{at}{number}/{kind}Attention/{x}": (6, 8) if x == "o" else (8, 6)
                    for x in "qkvo"
                }
            shapes |= {f"{at}{number}/{norm}/scale": 8 for number in range(len(kinds) + 1)}
            for name in ["wi", "wo"] if first_release else ["wi_0", "wi_1", "wo"]:
                shapes[f"{at}{len(kinds)}/DenseReluDense/{name}/kernel"] = (
                    (20, 8) if name == "wo" else (8, 20)
                )
    return shapes


def kmax(backbone="resnet50", classes=134):
    """`backbone` names a case of the manifest. The names are complete checkpoint keys."""
    shapes = manifests.cases()[f"kmax-deeplab/{backbone}"].weight_shapes()
    for name, shape in shapes.items():
        if "transformer_class_head" in name:
            shapes[name] = (*shape[:-1], classes)
    return shapes


def inception(form="til"):
    """`form` names a case of the manifest."""
    return manifests.cases()[f"inception-v4/{form}"].weight_shapes()
