"""Telling optimizer state, counters and moving averages (EMA) from weights.

Whatever is not surely state stays.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from lightconv.core.catalog import ObjectGraph
from lightconv.core.names import SHADOW_SUFFIX, VARIABLE_SUFFIX, join, scopes, tails, without_suffix
from lightconv.core.tensor import Tensor

Tensors = Mapping[str, Tensor]
LazyGraph = Callable[[], ObjectGraph | None]

SLOT = "optimizer slot"
SETTING = "optimizer setting"
COUNTER = "training counter"
SHADOW = "EMA shadow"

_OPTIMIZER = (
    r"(?:SGD|Momentum|Adam|AdamW|AdamWeightDecay(?:Optimizer)?|Ada[Mm]ax|Nadam|LAMB|RMS[Pp]rop"
    r"|Adagrad|ProximalAdagrad|AdagradDA|Adadelta|Ftrl)(?:_\d+)?"
)
_SLOT_LEAF = re.compile(rf"{_OPTIMIZER}|adam_[mv]|adafactor_[mv]|accum")
_SLOT_SUFFIXES = ("_slot_v", "_momentum")
# Adafactor keeps a matrix's second moment as a row and a column, so the shapes differ.
_FACTORED_SLOT_LEAF = re.compile(r"adafactor_v[rc]|Adafactor(?:_\d+)?")
_FACTORED_SLOT_SUFFIXES = ("_slot_vr", "_slot_vc")
_COUNTER_LEAF = re.compile(
    r"global_step|beta[12]_power(?:_\d+)?|current_loss_scale|good_steps|bad_steps"
)
_OWN_COUNTER = re.compile(
    r"(?:train(?:ing)?_)?steps?|epochs?|iterations?|global_?step", re.IGNORECASE
)
"""What a training script calls an integer that it saves beside the model."""
# TF1 calls a slot after its optimizer's class. These are other things below a variable's name.
_CLASS_LEAF = re.compile(r"(?!Variable|EMA|\w*Average)([A-Z][A-Za-z0-9]{2,})(?:_\d+)?")
_TFLEARN_STEP = "Training_step"
_TFLEARN_SCALAR = re.compile(
    r"Training_step|Global_Step|is_training|val_(?:acc|loss)|.+/moving_avg"
)
_DEBIAS_LEAF = re.compile(r"(?:biased|local_step)(?P<number>_\d+)?")

# What Keras's older optimizers keep beside `iter` and `decay`.
_HYPERPARAMETERS = ("learning_rate", "momentum", "beta_1", "beta_2", "rho", "learning_rate_power")
_KERAS_SETTING = re.compile(rf"(?:.*/)?{_OPTIMIZER}/(?:iter|decay|{'|'.join(_HYPERPARAMETERS)})")
_KERAS_ITERATIONS = re.compile(r"([A-Z]\w*)/iterations")
_UNNAMED_KERAS_SLOT = re.compile(r"training(?:_\d+)?/(?P<optimizer>[^/]+)/[^/]+")
_KERAS_SLOT = re.compile(r"(?:^|/)_variables/\d+(?:/|$)")


_KERAS_AVERAGES = "_model_variables_moving_average"


def find(tensors: Tensors, object_graph: LazyGraph) -> dict[str, str]:
    """The names that are training state, each with what kind."""
    by_name, by_path = {}, {}
    for name, tensor in tensors.items():
        if name.endswith(VARIABLE_SUFFIX):
            by_path[without_suffix(name)] = tensor
        else:
            by_name[name] = tensor

    state = {name: tensor.state for name, tensor in tensors.items() if tensor.state}
    state.update(_name_based(by_name))
    state.update(_slots_of_other_classes(by_name))
    state.update(_keras_optimizers_by_name(by_name))
    state.update(_standalone_keras_optimizers(by_name))
    for shadow, owner in tf1_shadows(tensors).items():
        if owner in tensors:
            state[shadow] = SHADOW
    for path, kind in _object_based(by_path, object_graph):
        state[path + VARIABLE_SUFFIX] = kind

    # The graph of a TF1 checkpoint is a file of its own, which most need not have read.
    is_in_doubt = any(_may_be_state(name, by_name) for name in by_name if name not in state)
    graph = object_graph() if by_path or is_in_doubt else None
    return state if graph is None else graph.training_state(tensors) | state


def _may_be_state(name: str, tensors: Tensors) -> bool:
    scope, _, leaf = name.rpartition("/")
    tensor = tensors[name]
    is_below_a_variable = any(owner in tensors for owner in tails(scope))
    return not tensor.shape or is_below_a_variable or bool(scope and leaf.startswith("Variable"))


def _name_based(tensors: Tensors) -> Iterator[tuple[str, str]]:
    slot_owners = {name: _slot_owner(name, tensors) for name in tensors}
    trained = set(slot_owners.values())
    for name, tensor in tensors.items():
        if slot_owners[name]:
            yield name, SLOT
        elif _is_debiasing(name, tensors):
            yield name, "moving average's bias correction"
        elif tensor.shape or name in trained:
            continue
        elif name == "loss_scale" or _is_counter(name, tensors):
            yield name, COUNTER
        elif _KERAS_SETTING.fullmatch(name):
            yield name, SETTING
        elif _TFLEARN_STEP in tensors and _TFLEARN_SCALAR.fullmatch(name):
            yield name, "TFLearn's record of the training"


def _slots_of_other_classes(tensors: Tensors) -> Iterator[tuple[str, str]]:
    """A leaf is an optimizer's class if it recurs, and always below a variable of its shape."""
    by_class = defaultdict(list)
    for name in tensors:
        if leaf := _CLASS_LEAF.fullmatch(name.rpartition("/")[2]):
            by_class[leaf[1]].append(name)

    def has_owner(name: str) -> bool:
        owners = [tensors[tail] for tail in tails(name.rpartition("/")[0]) if tail in tensors]
        return any(owner.shape == tensors[name].shape for owner in owners)

    for names in by_class.values():
        if len(names) > 1 and all(map(has_owner, names)):
            yield from ((name, SLOT) for name in names)


def _slot_owner(name: str, tensors: Tensors) -> str | None:
    """The variable whose optimizer slot this is, by TF1's and Caffe2's conventions, if any."""
    scope, _, leaf = name.rpartition("/")
    if _SLOT_LEAF.fullmatch(leaf) or _FACTORED_SLOT_LEAF.fullmatch(leaf):
        candidates = list(tails(scope))
    elif name.endswith(_SLOT_SUFFIXES + _FACTORED_SLOT_SUFFIXES):
        suffixes = _SLOT_SUFFIXES + _FACTORED_SLOT_SUFFIXES
        candidates = [name.removesuffix(suffix) for suffix in suffixes if name.endswith(suffix)]
    else:
        return None
    is_factored = _FACTORED_SLOT_LEAF.fullmatch(leaf) or name.endswith(_FACTORED_SLOT_SUFFIXES)
    for owner in candidates:
        if owner in tensors and (is_factored or tensors[owner].shape == tensors[name].shape):
            return owner
    return None


def _is_debiasing(name: str, tensors: Tensors) -> bool:
    """Whether it is one of the two variables that `zero_debias` adds below a moving average."""
    scope, _, leaf = name.rpartition("/")
    match = _DEBIAS_LEAF.fullmatch(leaf)
    if not (match and scope):
        return False
    number = match["number"] or ""
    step = tensors.get(join(scope, f"local_step{number}"))
    return step is not None and not step.shape and join(scope, f"biased{number}") in tensors


def _is_counter(name: str, tensors: Tensors) -> bool:
    """Whether the scalar of this name counts steps or scales the loss."""
    leaf = name.rpartition("/")[2]
    if leaf == "loss_scale":  # Alone, it could be a model's own weight for one of its losses.
        return name.removesuffix(leaf) + "good_steps" in tensors
    is_own = "int" in tensors[name].dtype.name and _OWN_COUNTER.fullmatch(name)
    return bool(is_own or _COUNTER_LEAF.fullmatch(leaf))


def _keras_optimizers_by_name(tensors: Tensors) -> Iterator[tuple[str, str]]:
    """In a TF1 checkpoint, a Keras optimizer keeps `OPT/VAR/slot`, and its settings in `OPT`."""
    candidates = {name.removesuffix("/decay") for name in tensors if name.endswith("/decay")}
    if not candidates:
        return
    optimizers = {scope for scope in candidates if _has_older_optimizer_settings(scope, tensors)}
    for name, tensor in tensors.items():
        for scope in candidates.intersection(scopes(name)):
            owner = name.removeprefix(f"{scope}/").rpartition("/")[0]
            if owner in tensors and tensors[owner].shape == tensor.shape:
                optimizers.add(scope)
                yield name, SLOT
    for name, tensor in tensors.items():
        if not tensor.shape and name.rpartition("/")[0] in optimizers:
            yield name, SETTING


def _standalone_keras_optimizers(tensors: Tensors) -> Iterator[tuple[str, str]]:
    """These keep their settings in `Adam`, and slots such as `training/Adam/Variable_3`."""
    counting = [match[1] for match in map(_KERAS_ITERATIONS.fullmatch, tensors) if match]
    rates = ("lr", "learning_rate")
    optimizers = {
        scope for scope in counting if any(join(scope, rate) in tensors for rate in rates)
    }
    classes = {re.sub(r"_\d+$", "", scope) for scope in optimizers}
    for name, tensor in tensors.items():
        slot = _UNNAMED_KERAS_SLOT.fullmatch(name)
        if not tensor.shape and name.rpartition("/")[0] in optimizers:
            yield name, SETTING
        elif slot and (slot["optimizer"] in classes or re.fullmatch(_OPTIMIZER, slot["optimizer"])):
            yield name, SLOT if tensor.shape else SETTING


def _has_older_optimizer_settings(scope: str, tensors: Tensors) -> bool:
    has_counters = join(scope, "iter") in tensors and join(scope, "decay") in tensors
    return has_counters and any(join(scope, leaf) in tensors for leaf in _HYPERPARAMETERS)


def _object_based(tensors: Tensors, object_graph: LazyGraph) -> Iterator[tuple[str, str]]:
    optimizers = _optimizer_objects(tensors, object_graph)
    for path, tensor in tensors.items():
        optimizer = next((scope for scope in scopes(path) if scope in optimizers), None)
        is_scalar = not tensor.shape
        if "/.OPTIMIZER_SLOT/" in path:
            yield path, SLOT
        elif "/keras_api/metrics/" in f"/{path}":
            yield path, "metric"
        elif is_scalar and path.rpartition("/")[2] in ("save_counter", "global_step"):
            yield path, COUNTER
        elif "/_trainable_variables/" in path:
            continue  # After training, this is where Keras 3 keeps the only copy of each weight.
        elif optimizer and _KERAS_SLOT.search(path.removeprefix(optimizer)):
            yield path, SLOT
        elif optimizer and is_scalar:
            yield path, SETTING
        elif is_scalar and _is_counter(path, tensors):
            yield path, COUNTER


def _optimizer_objects(tensors: Tensors, object_graph: LazyGraph) -> set[str]:
    """The paths of Keras's optimizers. A step counter is not enough: a layer may have one too."""
    with_slots = set()
    for path in tensors:
        if "/.OPTIMIZER_SLOT/" in path:
            # The optimizer's path stands in the key as one part, with `.S` for each slash.
            optimizer = path.partition("/.OPTIMIZER_SLOT/")[2].rpartition("/")[0]
            with_slots.add(optimizer.replace(".S", "/"))
        elif "/_variables/" in path:
            with_slots.add(path.rpartition("/_variables/")[0])

    optimizers, doubtful = set(), {}
    for path in tensors:
        scope, _, leaf = path.rpartition("/")
        if leaf == "iter" and join(scope, "decay") in tensors:
            if scope in with_slots or _has_older_optimizer_settings(scope, tensors):
                optimizers.add(scope)
        elif leaf == "_iterations":
            rates = (join(scope, "_learning_rate"), join(scope, "_current_learning_rate"))
            if scope in with_slots or any(rate in tensors for rate in rates):
                optimizers.add(scope)
            else:
                doubtful[path + VARIABLE_SUFFIX] = scope

    # Keras 3's SGD with a schedule saves only its counter. The graph still has its `_variables`.
    if doubtful and (graph := object_graph()):
        confirmed = graph.variables_beside("_variables") & doubtful.keys()
        optimizers.update(doubtful[key] for key in confirmed)
    return optimizers


def tf1_shadows(tensors: Tensors) -> dict[str, str]:
    """Each shadow of TF1's kind, with its variable's name. That need not have been saved."""
    shadows = {}
    for shadow in tensors:
        if not shadow.endswith(SHADOW_SUFFIX):
            continue
        stem = shadow.removesuffix(SHADOW_SUFFIX)
        if owner := _tf1_owner(stem, tensors):
            shadows[shadow] = owner
        elif stem not in tensors:
            shadows[shadow] = stem
    return shadows


def _tf1_owner(stem: str, tensors: Tensors) -> str | None:
    shape = tensors[stem + SHADOW_SUFFIX].shape
    for name in tails(stem):
        # A shorter name that has its own shadow is another variable, not this one's.
        is_taken = name != stem and name + SHADOW_SUFFIX in tensors
        if not is_taken and name in tensors and tensors[name].shape == shape:
            return name
    return None


def stated_averages(tensors: Tensors, object_graph: LazyGraph) -> dict[str, str | None]:
    """The key of each average that is not TF1's, such as Keras's `use_ema`, and its variable's.

    The variable is None if the checkpoint does not tell which it is.
    """
    stated = {name: tensor for name, tensor in tensors.items() if tensor.state == SHADOW}
    if stated:  # A reader or `checkpoints` has paired them.
        return {
            name: tensor.average_of if tensor.average_of in tensors else None
            for name, tensor in stated.items()
        }
    if not any(map(_may_be_keras_average, tensors)):
        return {}  # This spares most sources the parsing of their graph.
    graph = object_graph()
    if graph is None:
        return {}
    # Keras 3 lists the variables in the order of their averages. Keras 2 has no such list.
    pairs = graph.paired_lists(_KERAS_AVERAGES, "_trainable_variables")
    keys_by_name = defaultdict(list)
    for key, full_name in graph.full_names.items():
        if key in tensors:
            keys_by_name[full_name, tensors[key].shape].append(key)

    averages: dict[str, str | None] = {}
    for average, owner in pairs.items():
        if average not in tensors:
            continue
        shape = tensors[average].shape
        if owner is None:
            # Keras 2 calls the average of `dense/kernel` `Adam/average/dense/kernel`.
            owner_name = f"/{graph.full_names[average]}".partition("/average/")[2]
            namesakes = keys_by_name[owner_name, shape]
            owner = namesakes[0] if len(namesakes) == 1 else None
        fits = owner is not None and owner in tensors and tensors[owner].shape == shape
        averages[average] = owner if fits else None
    return averages


def _may_be_keras_average(key: str) -> bool:
    in_optimizer_list = "/_variables/" in f"/{key}" or _KERAS_AVERAGES in key
    return in_optimizer_list and key.endswith(VARIABLE_SUFFIX)
