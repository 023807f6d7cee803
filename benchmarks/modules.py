"""`prune_module` on Fashion-MNIST and on a simulated function, beside magnitude pruning."""

import copy
import gzip
import os
import time
from pathlib import Path

import numpy as np
import torch
import torch_pruning
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.harness import Record, arguments, rmse, run, show
from nrd_pyro import prune_module

# Where Debian's dataset-fashion-mnist puts it.
FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
NETWORKS = {
    "784-300-100-10": (
        30,
        lambda: nn.Sequential(
            nn.Flatten(),
            nn.Linear(784, 300),
            nn.ReLU(),
            nn.Linear(300, 100),
            nn.ReLU(),
            nn.Linear(100, 10),
        ),
    ),
    "convolutional": (
        10,
        lambda: nn.Sequential(
            *(nn.Conv2d(1, 12, 5, 2), nn.ReLU(), nn.Conv2d(12, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, 10)),
        ),
    ),
}


def fashion(part: str) -> tuple[Tensor, Tensor]:
    images, labels = (
        np.frombuffer(gzip.decompress((FASHION / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return torch.tensor(images[16:] / 255).float().view(-1, 1, 28, 28), torch.tensor(
        labels[8:]
    ).long()


def train(
    module: nn.Module, x: Tensor, y: Tensor, epochs: float = 1e9, seconds: float = 1e9
) -> float:
    """Adam on batches of 128, at a rate that falls to nothing. Returns the seconds taken."""
    adam, start, batches = torch.optim.Adam(module.parameters(), fused=True), time.perf_counter(), 0
    while True:
        for rows in torch.randperm(len(x)).split(128):
            spent, batches = time.perf_counter() - start, batches + 1
            if (done := max(spent / seconds, batches * 128 / len(x) / epochs)) >= 1:
                return spent
            adam.param_groups[0]["lr"] = 1e-3 * min(1.0, 2 * (1 - done))
            adam.zero_grad()
            cross_entropy(module(x[rows]), y[rows]).backward()
            adam.step()


def size(module: nn.Module) -> int:
    return sum(value.numel() for value in module.parameters())


def by_magnitude(dense: nn.Module, x: Tensor, weights: int) -> nn.Module:
    """The smallest ratio, the same in every layer, that leaves no more than so many weights."""
    for ratio in np.arange(0.01, 1, 0.01):
        module = copy.deepcopy(dense)
        importance = torch_pruning.importance.GroupMagnitudeImportance()
        torch_pruning.pruner.BasePruner(
            module, x[:2], importance, pruning_ratio=ratio, ignored_layers=[module[-1]]
        ).step()
        if size(module) <= weights:
            break
    return module


def images(network: str, device: str) -> Record:
    (x, y), (new, truth) = (
        [part.to(device) for part in fashion(name)] for name in ("train", "t10k")
    )

    @torch.no_grad()
    def scored(module: nn.Module, seconds: float, logits: Tensor | None = None) -> Record:
        logits = module(new) if logits is None else logits.to(device)
        wrong = float((logits.argmax(1) != truth).float().mean())
        return {
            "weights": size(module),
            "error": wrong,
            "loss": float(cross_entropy(logits, truth)),
            "seconds": seconds,
        }

    torch.manual_seed(0)
    epochs, fresh = NETWORKS[network][0], NETWORKS[network][1]().to(device)
    dense = copy.deepcopy(fresh)
    rows = {"dense": scored(dense, train(dense, x, y, epochs))}
    start, found = time.perf_counter(), prune_module(fresh, (x, y), "classes", random_state=0)
    seconds = time.perf_counter() - start
    rows["nrd, its plain module"] = scored(found.module, seconds)
    rows["nrd, over its posterior"] = scored(found.module, seconds, found.predict(new).log())
    peer = by_magnitude(dense, x, size(found.module))
    left = max(seconds - rows["dense"]["seconds"], 1.0)
    rows["magnitude pruning"] = scored(
        peer, rows["dense"]["seconds"] + train(peer, x, y, seconds=left)
    )
    return {"rows": rows, "structure": found.after}


def simulated(sample: int) -> Record:
    torch.manual_seed(sample)
    x = torch.randn(6000, 40)
    y = torch.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3].abs() + 0.2 * torch.randn(6000)
    layers = [part for size in (40, 128, 128) for part in (nn.Linear(size, 128), nn.ReLU())]
    found = prune_module(
        nn.Sequential(*layers, nn.Linear(128, 1)), (x[:4000], y[:4000]), random_state=sample
    )
    lower, upper = found.predict_interval(x[4000:])
    return {
        "structure": found.after,
        "inputs": str(found.kept_inputs),
        "share of weights": f"{found.weights_after / found.weights_before:.1%}",
        "RMSE (noise 0.2)": f"{rmse(found.module(x[4000:])[:, 0].detach(), y[4000:]):.3f}",
        "90% covers": f"{((lower <= y[4000:]) & (y[4000:] <= upper)).float().mean():.0%}",
    }


def main() -> None:
    options = arguments(__doc__, parts=["simulated", *NETWORKS])
    if "simulated" in options.parts:
        found = run("module-simulated", simulated, [{"sample": 0}], options.jobs)
        show("Four inputs among 40", found.to_dict("records"))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    cases = [{"network": name, "device": device} for name in NETWORKS if name in options.parts]
    for found in run("module-images", images, cases, options.jobs).itertuples():
        dense = found.rows["dense"]
        rows = [
            {
                "network": name,
                "weights": f"{row['weights']:,} ({row['weights'] / dense['weights']:.1%})",
                "error": f"{row['error']:.1%}",
                "log loss": f"{row['loss']:.3f}",
                "time": f"{row['seconds']:.0f} s ({row['seconds'] / dense['seconds']:.1f}×)",
            }
            for name, row in found.rows.items()
        ]
        show(f"{found.network}, pruned to {found.structure}", rows)


if __name__ == "__main__":
    main()
