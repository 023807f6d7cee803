"""Standard units for a module's weights, so that those of inputs and targets do not matter."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from nrd_pyro.modules.anatomy import Anatomy
from nrd_pyro.modules.data import Batch
from nrd_pyro.modules.inputs import Inputs, output_of, tensors_of
from nrd_pyro.modules.layers import is_frozen, node_dimension
from nrd_pyro.modules.model import ModuleNetwork, Units, response
from nrd_pyro.tables.targets import Targets

# A column's scale is at least its range over this, so that a rare value is not made huge.
_SDS_IN_A_RANGE = 8
# An embedding's values are about 1. In this unit they are as small as other weights, and as quick.
_EMBEDDING_UNIT = 5.0
# A trained layer that reads more than this has small weights, which Adam's steps would swamp.
_USUAL_FAN_IN = 64


@dataclass(frozen=True)
class Link:
    """From a module's output to what the likelihood reads: standard units, or logits."""

    centre: Tensor
    spread: Tensor
    gives_probabilities: bool

    def __call__(self, output: Tensor) -> Tensor:
        if not self.gives_probabilities:
            return (output - self.centre) / self.spread
        return output.logit(1e-7) if output.shape[1] == 1 else output.clamp(min=1e-30).log()


@torch.no_grad()
def _with_huge_last_layer(anatomy: Anatomy, x: Inputs) -> tuple[Tensor, Tensor]:
    """Large values of both signs for the last layer's output, and the module's output from them."""
    made = []

    def outlying(layer: nn.Module, given: Any, output: Tensor) -> Tensor:
        made.append(torch.linspace(-9, 9, output.numel()).to(output).view(output.shape))
        return made[-1].clone()

    with anatomy.layer(anatomy.layers[-1]).register_forward_hook(outlying):
        output = output_of(anatomy.module, x)
    return made[-1].flatten(), output.flatten()


def link_for(anatomy: Anatomy, targets: Targets, x: Inputs) -> tuple[Link, bool]:
    """The link, and whether the last layer gives the module's output as it is."""
    last, output = _with_huge_last_layer(anatomy, x)
    is_direct = last.shape == output.shape and torch.allclose(last, output)
    is_bounded = bool(((output >= 0) & (output <= 1)).all())
    scales = [(scale.centre, scale.spread) for scale in targets.scales]
    if len(set(scales)) <= 1:
        scales = scales[:1] or [(0.0, 1.0)]
    centre, spread = output.new_tensor(scales).T
    return Link(centre, spread, bool(targets.classes) and is_bounded), is_direct


def trainable_norms(module: nn.Module) -> list[_BatchNorm]:
    norms = (layer for layer in module.modules() if isinstance(layer, _BatchNorm))
    return [layer for layer in norms if not is_frozen(layer)]


@torch.no_grad()
def calibrate_norms(module: nn.Module, run: Any) -> None:
    """Give each batch normalisation the statistics that it sees while `run()` calls the module."""
    momenta = {layer: layer.momentum for layer in trainable_norms(module)}
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum = None
        layer.train()
    if momenta:
        run()
    for layer, momentum in momenta.items():
        layer.momentum = momentum
        layer.eval()


class Seen(NamedTuple):
    """The centre and scale of each column that a layer reads, and the size of its output."""

    centre: Tensor
    scale: Tensor
    output: Tensor


def _can_centre(layer: Any) -> bool:
    """Zero padding would turn a shift of the input into a change at the edges."""
    if isinstance(layer, nn.Linear):
        return True
    return not any(layer._reversed_padding_repeated_twice) or layer.padding_mode != "zeros"


def _root_mean_square(values: Tensor) -> Tensor:
    size = values.double().square().mean().sqrt().to(values)
    return torch.where(size > 0, size, 1.0)


def _described(layer: Any, values: Tensor, raw: Tensor, is_image: bool) -> tuple[Tensor, Tensor]:
    """Each raw column's centre and scale. Pixels share theirs, as do columns that layers feed."""
    centre = values.mean(0)
    scale = torch.maximum(values.std(0), (values.amax(0) - values.amin(0)) / _SDS_IN_A_RANGE)
    if is_image and raw.any():
        centre = values[:, raw].mean().expand_as(centre)
        scale = values[:, raw].std().expand_as(scale)
    is_far = bool((centre.abs() > scale)[raw].any())
    if not _can_centre(layer) or (layer.bias is None and not is_far):
        scale = torch.hypot(scale, centre)
        centre = 0 * centre
    scale = torch.where(scale > 0, scale, centre.abs().clamp(min=1.0))
    return centre * raw, torch.where(raw, scale, _root_mean_square(values[:, ~raw]))


@torch.no_grad()
def survey(anatomy: Anatomy, batches: list[Batch]) -> dict[str, Seen]:
    """What each weighted layer reads and gives on these rows."""
    vectors: dict[str, list[Tensor]] = {name: [] for name in anatomy.layers}
    sizes: dict[str, Tensor] = {}

    def record(name: str, layer: nn.Module, given: tuple[Tensor], output: Tensor) -> None:
        sizes.setdefault(name, _root_mean_square(output))
        if not isinstance(layer, nn.Embedding) and (anatomy.raw[name].any() or not vectors[name]):
            vectors[name].append(given[0].movedim(node_dimension(layer), -1).flatten(0, -2).clone())

    with ExitStack() as hooks:
        for name in anatomy.layers:
            hooks.enter_context(anatomy.layer(name).register_forward_hook(partial(record, name)))
        for batch in batches:
            output_of(anatomy.module, batch.x)
    has_pixels = all(part.ndim > 2 for part in tensors_of(batches[0].x))
    seen = {}
    for name, size in sizes.items():
        centre = size.new_zeros(1)
        scale = size.new_full((1,), 1 / _EMBEDDING_UNIT)
        if vectors[name]:
            raw = anatomy.raw[name].to(size.device)
            is_image = has_pixels and name in anatomy.local
            centre, scale = _described(anatomy.layer(name), torch.cat(vectors[name]), raw, is_image)
        seen[name] = Seen(centre, scale, size)
    return seen


def add_biases(anatomy: Anatomy, seen: dict[str, Seen], link: Link, is_direct: bool) -> list[str]:
    """Add a bias where a layer must move a distant origin, and return those layers' names."""
    needy = [name for name, each in seen.items() if each.centre.any()]
    if is_direct and (link.centre.abs() > link.spread).any():
        needy.append(anatomy.layers[-1])
    added = [
        name for name in dict.fromkeys(needy) if getattr(anatomy.layer(name), "bias", 0) is None
    ]
    for layer in map(anatomy.layer, added):
        layer.bias = nn.Parameter(layer.weight.new_zeros(len(layer.weight)))
    return added


@torch.no_grad()
def standardise(
    model: ModuleNetwork, seen: dict[str, Seen], link: Link, is_direct: bool, is_trained: bool
) -> None:
    """Set the model's units. A trained module keeps its function, and a fresh one its weights."""
    anatomy = model.anatomy
    weights = model.weights()
    offset = torch.zeros_like(weights)
    unit = torch.ones_like(weights)
    values, offsets, units = map(model.split, (weights, offset, unit))
    centres = {name: each.centre for name, each in seen.items() if each.centre.any()}
    for name, (centre, scale, size) in seen.items():
        layer = anatomy.layer(name)
        weight = f"{name}.weight"
        bias = f"{name}.bias"
        gives_output = is_direct and name == anatomy.layers[-1]
        size = link.spread if gives_output else size.view(1) if is_trained else size.new_ones(1)
        if not is_trained:
            scale = torch.where(anatomy.raw[name].to(scale.device), scale, 1.0)
        else:
            scale = scale * max(1.0, layer.weight[0].numel() / _USUAL_FAN_IN) ** 0.5
        units[weight].movedim((0, 1), (-2, -1)).copy_(size[:, None] / scale)
        if bias in values:
            units[bias].copy_(size)
            offsets[bias].copy_(link.centre * gives_output if gives_output else 0 * size)
            values[bias] += response(values[weight], centre) * is_trained
        if isinstance(layer, nn.Embedding) and layer.padding_idx is not None:
            offsets[weight][layer.padding_idx] = values[weight][layer.padding_idx]
            units[weight][layer.padding_idx] = 0
    model.units = Units(offset, unit, centres)
    model.link = link
    for name, value in model.split(
        weights if is_trained else model.units.to_module(weights)
    ).items():
        # A fresh embedding is already of the size that its readers expect.
        if not isinstance(anatomy.layer(name.rpartition(".")[0]), nn.Embedding):
            anatomy.module.get_parameter(name).copy_(value)
