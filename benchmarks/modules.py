"""`prune_module` on Fashion-MNIST and on a simulated function, beside magnitude pruning."""

import copy
import gzip
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch_pruning
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.harness import Record, arguments, rmse, run, show
from nrd_pyro import ModuleNetwork, prune_module

# Where Debian's dataset-fashion-mnist puts it.
FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.shortcut(x)).relu()


class Encoder(nn.Module):
    """Each strip of four rows of an image is a token."""

    def __init__(self) -> None:
        super().__init__()
        self.token = nn.Linear(112, 32)
        self.place = nn.Embedding(7, 32)
        layer = nn.TransformerEncoderLayer(32, 4, 256, 0.0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)

    def forward(self, x: Tensor) -> Tensor:
        places = self.place(torch.arange(7, device=x.device))
        return self.layers(self.token(x.view(len(x), 7, 112)) + places).mean(1)


def perceptron() -> nn.Module:
    hidden = [nn.Linear(784, 300), nn.ReLU(), nn.Linear(300, 100), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(100, 10))


def convolutional() -> nn.Module:
    features = [nn.Conv2d(1, 12, 5, 2), nn.ReLU(), nn.Conv2d(12, 32, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(
        *features, nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, 10)
    )


def resnet() -> nn.Module:
    stem = [nn.Conv2d(1, 16, 4, 4, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    blocks = [Block(16, 16, 1), Block(16, 48, 2)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, 10))


def transformer() -> nn.Module:
    return nn.Sequential(Encoder(), nn.Linear(32, 10))


# The network, its training rows, the dense one's epochs, and whether we are given it trained.
NETWORKS = {
    "784-300-100-10": (perceptron, 60_000, 30, False),
    "convolutional": (convolutional, 60_000, 10, False),
    "resnet": (resnet, 12_000, 12, True),
    "transformer": (transformer, 12_000, 12, True),
}
# Both pruners may judge by these rows, which nothing trains on.
VALIDATION_ROWS = 2000


def fashion(part: str) -> tuple[Tensor, Tensor]:
    images, labels = (
        np.frombuffer(gzip.decompress((FASHION / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return torch.tensor(images[16:] / 255).float().view(-1, 1, 28, 28), torch.tensor(
        labels[8:]
    ).long()


@torch.no_grad()
def logits_of(module: nn.Module, x: Tensor) -> Tensor:
    return torch.cat([module.eval()(some) for some in x.split(1000)])


def train(
    module: nn.Module, x: Tensor, y: Tensor, epochs: int, rate: float = 1e-3
) -> Iterator[None]:
    """Adam on batches of 128, at a rate that falls to nothing. It pauses after each epoch."""
    adam = torch.optim.Adam(module.parameters(), fused=True)
    for epoch in range(epochs):
        module.train()
        batches = torch.randperm(len(x)).split(128)
        for number, rows in enumerate(batches):
            done = (epoch + number / len(batches)) / epochs
            adam.param_groups[0]["lr"] = rate * min(1.0, 2 * (1 - done))
            adam.zero_grad()
            cross_entropy(module(x[rows]), y[rows]).backward()
            adam.step()
        yield


def size(module: nn.Module) -> int:
    return sum(value.numel() for value in module.parameters())


def _by_torch_pruning(dense: nn.Module, x: Tensor, ratio: float) -> nn.Module:
    module = copy.deepcopy(dense).eval()
    importance = torch_pruning.importance.GroupMagnitudeImportance()
    torch_pruning.pruner.BasePruner(
        module, x, importance, pruning_ratio=ratio, ignored_layers=[module[-1]]
    ).step()
    return module


def _by_our_wiring(network: ModuleNetwork, ratio: float) -> nn.Module:
    """The same rule, for a transformer, whose width Torch-Pruning leaves whole."""
    anatomy = network.anatomy
    magnitude = torch.zeros(len(anatomy.nodes) + 1)
    for end in network.ends.T:
        magnitude.index_add_(0, end.cpu(), network.weights().cpu() ** 2)
    inner = [group for group in anatomy.groups if group[0] >= anatomy.input_count]
    gone = [group[magnitude[group].argsort()[: int(ratio * len(group))]] for group in inner]
    return anatomy.without(torch.cat(gone).tolist()).plain()


def by_magnitude(dense: nn.Module, x: Tensor, weights: int) -> nn.Module:
    """The smallest ratio, the same in every layer, that leaves no more than so many weights."""
    cut = partial(_by_torch_pruning, dense, x[:2])
    if isinstance(dense[0], Encoder):
        cut = partial(_by_our_wiring, ModuleNetwork(dense, x))
    return next(module for module in map(cut, np.arange(0.01, 1, 0.01)) if size(module) <= weights)


def retrained(pruned: nn.Module, rows: tuple, validation: tuple, epochs: int) -> nn.Module:
    """The epoch that errs least on the validation rows, at the better of two rates."""
    stages = []
    for rate in (1e-3, 4e-3):
        module = copy.deepcopy(pruned)
        stages += [copy.deepcopy(module) for _ in train(module, *rows, epochs, rate)]
    x, y = validation
    return min(stages, key=lambda stage: int((logits_of(stage, x).argmax(1) != y).sum()))


def images(network: str, device: str) -> Record:
    build, count, epochs, is_trained = NETWORKS[network]
    x, y = (part[:count].to(device) for part in fashion("train"))
    new, truth = (part.to(device) for part in fashion("t10k"))
    rows = x[:-VALIDATION_ROWS], y[:-VALIDATION_ROWS]
    validation = x[-VALIDATION_ROWS:], y[-VALIDATION_ROWS:]

    def scored(module: nn.Module, seconds: float | None) -> Record:
        logits = logits_of(module, new)
        return {
            "weights": size(module),
            "error": float((logits.argmax(1) != truth).float().mean()),
            "loss": float(cross_entropy(logits, truth)),
            "seconds": seconds,
        }

    clock = time.process_time if device == "cpu" else time.perf_counter
    torch.manual_seed(0)
    fresh = build().to(device)
    # Torch's first step loads much of itself, which neither side should pay for.
    list(train(copy.deepcopy(fresh), x[:256], y[:256], 1))
    dense = copy.deepcopy(fresh)
    start = clock()
    list(train(dense, *rows, epochs))
    results = {"dense": scored(dense, clock() - start)}
    start = clock()
    given = dense if is_trained else fresh
    pruning = prune_module(given, rows, "classes", random_state=0, validation=validation)
    results["nrd"] = scored(pruning.module, clock() - start)
    peer = by_magnitude(dense, x, size(pruning.module))
    results["magnitude"] = scored(retrained(peer, rows, validation, epochs), None)
    return {"rows": results, "structure": pruning.after}


def simulated(sample: int) -> Record:
    torch.manual_seed(sample)
    x = torch.randn(6000, 40)
    y = torch.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3].abs() + 0.2 * torch.randn(6000)
    layers = [part for size in (40, 128, 128) for part in (nn.Linear(size, 128), nn.ReLU())]
    pruning = prune_module(
        nn.Sequential(*layers, nn.Linear(128, 1)), (x[:4000], y[:4000]), random_state=sample
    )
    lower, upper = pruning.predict_interval(x[4000:])
    return {
        "structure": pruning.after,
        "inputs": str(pruning.kept_inputs),
        "share of weights": f"{pruning.weights_after / pruning.weights_before:.1%}",
        "RMSE (noise 0.2)": f"{rmse(pruning.module(x[4000:])[:, 0].detach(), y[4000:]):.3f}",
        "90% covers": f"{((lower <= y[4000:]) & (y[4000:] <= upper)).float().mean():.0%}",
    }


def main() -> None:
    options = arguments(__doc__, parts=["simulated", *NETWORKS])
    if "simulated" in options.parts:
        pruning = run("module-simulated", simulated, [{"sample": 0}], options.jobs)
        show("Four inputs among 40", pruning.to_dict("records"))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    cases = [{"network": name, "device": device} for name in NETWORKS if name in options.parts]
    rows = []
    for result in run("module-images", images, cases, options.jobs).itertuples():
        dense = result.rows["dense"]
        rows += [
            {
                "network": result.network,
                "method": method,
                "parameters": f"{row['weights']:,} ({row['weights'] / dense['weights']:.1%})",
                "error": f"{row['error']:.1%}",
                "log loss": f"{row['loss']:.3f}",
                "time": row["seconds"] and f"{row['seconds'] / dense['seconds']:.1f}×",
            }
            for method, row in result.rows.items()
        ]
    show("Fashion-MNIST", rows)


if __name__ == "__main__":
    main()
