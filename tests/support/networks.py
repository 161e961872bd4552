"""The names and shapes of small layers, as TensorFlow and PyTorch would store them."""


def conv(name, window, inputs, outputs, bias=False):
    shapes = {f"{name}/kernel": (window, window, inputs, outputs)}
    return shapes | ({f"{name}/bias": (outputs,)} if bias else {})


def dense(name, inputs, outputs):
    return {f"{name}/kernel": (inputs, outputs), f"{name}/bias": (outputs,)}


def layer_norm(name, width):
    return {f"{name}/gamma": (width,), f"{name}/beta": (width,)}


def batch_norm(name, width):
    statistics = {f"{name}/moving_mean": (width,), f"{name}/moving_variance": (width,)}
    return layer_norm(name, width) | statistics


def torch_conv(name, window, inputs, outputs, bias=False):
    shapes = {f"{name}.weight": (outputs, inputs, window, window)}
    return shapes | ({f"{name}.bias": (outputs,)} if bias else {})


def torch_linear(name, inputs, outputs):
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def torch_layer_norm(name, width):
    return {f"{name}.weight": (width,), f"{name}.bias": (width,)}


def torch_batch_norm(name, width):
    statistics = {f"{name}.running_mean": (width,), f"{name}.running_var": (width,)}
    return torch_layer_norm(name, width) | statistics


def join(*layers):
    return {name: shape for layer in layers for name, shape in layer.items()}


def transformer(blocks):
    """A source that counts from 1 and a target that counts from 0, with other words."""
    source, target = {}, {}
    for block in range(blocks):
        ours, theirs = f"encoder/layer_{block + 1}", f"blocks.{block}"
        for part in ("query", "key", "value", "output"):
            source |= dense(f"{ours}/attention/{part}", 4, 4)
            target |= torch_linear(f"{theirs}.attn.{part}", 4, 4)
        source |= dense(f"{ours}/ffn/up", 4, 6) | dense(f"{ours}/ffn/down", 6, 4)
        target |= torch_linear(f"{theirs}.fc1", 4, 6) | torch_linear(f"{theirs}.fc2", 6, 4)
        source |= layer_norm(f"{ours}/ln_1", 4) | layer_norm(f"{ours}/ln_2", 4)
        target |= torch_layer_norm(f"{theirs}.norm1", 4) | torch_layer_norm(f"{theirs}.norm2", 4)
    return source, target
