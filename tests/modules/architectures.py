"""Ordinary modules, each with rows that it can fit. Of six numbers, only 1 and 4 matter."""

import torch
from torch import nn


class Wired(nn.Module):
    def __init__(self, wiring, **layers):
        super().__init__()
        self.wiring = wiring
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, *inputs, **named):
        return self.wiring(self, *inputs, **named)


def perceptron(inputs=6, outputs=1, bias=True):
    return nn.Sequential(nn.Linear(inputs, 16, bias), nn.ReLU(), nn.Linear(16, outputs, bias))


def numbers(rows):
    x = torch.randn(rows, 6)
    return x, x[:, 1].abs() + x[:, 4] + 0.2 * torch.randn(rows)


def sequences(rows):
    x = torch.randn(rows, 3, 8)
    return x, x[:, :, 1].mean(1) + 0.1 * torch.randn(rows)


def images(rows):
    x = torch.randn(rows, 1, 4, 4)
    return x, 4 * x.mean((1, 2, 3)) + 0.2 * torch.randn(rows)


def coded(rows):
    codes = torch.randint(5, (rows,))
    x, y = numbers(rows)
    return (codes, x), y + codes % 2


def named(rows):
    (codes, x), y = coded(rows)
    return {"codes": codes, "x": x}, y


def embedded():
    return Wired(
        lambda m, codes, x: m.head(torch.cat([m.table(codes), x], 1)),
        table=nn.Embedding(5, 6, padding_idx=0),
        head=perceptron(12),
    )


def joined_to_its_inputs():
    return Wired(
        lambda m, x: m.head(torch.cat([x, m.body(x).relu()], 1)),
        body=nn.Linear(6, 32),
        head=nn.Linear(38, 1),
    )


def towers():
    return Wired(
        lambda m, x: m.head(torch.cat([m.late(x[:, 3:]), m.early(x[:, :3])], 1).relu()),
        late=nn.Linear(3, 8),
        early=nn.Linear(3, 8),
        head=nn.Linear(16, 1),
    )


def channels_last():
    return Wired(
        lambda m, x: m.head(m.filters(x).relu().permute(0, 2, 3, 1).flatten(1)),
        filters=nn.Conv2d(1, 12, 3),
        head=nn.Linear(48, 1),
    )


def residual():
    def wiring(m, x):
        stem = m.stem(x)
        return m.head((stem + m.block(stem)).relu().mean((2, 3)))

    return Wired(
        wiring,
        stem=nn.Sequential(nn.Conv2d(1, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)),
        block=nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(8, 8, 1)),
        head=nn.Linear(8, 1),
    )


def transformer():
    layer = nn.TransformerEncoderLayer(8, 4, 24, 0.0, batch_first=True, norm_first=True)
    return Wired(
        lambda m, x: m.head(m.encoder(x).mean(1)),
        encoder=nn.TransformerEncoder(layer, 1, enable_nested_tensor=False),
        head=nn.Linear(8, 1),
    )


def recurrent():
    return Wired(
        lambda m, x: m.head(m.memory(x)[0].mean(1)),
        memory=nn.LSTM(8, 8, batch_first=True),
        head=perceptron(8),
    )


def tied():
    first = nn.Linear(6, 6)
    second = nn.Linear(6, 6)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second, perceptron())


ARCHITECTURES = {
    "no biases": (lambda: perceptron(bias=False), numbers),
    "normalised": (
        lambda: nn.Sequential(
            nn.BatchNorm1d(6), nn.Linear(6, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 1)
        ),
        numbers,
    ),
    "lazy": (lambda: nn.Sequential(nn.LazyLinear(16), nn.PReLU(16), nn.LazyLinear(1)), numbers),
    "joined to its inputs": (joined_to_its_inputs, numbers),
    "towers": (towers, numbers),
    "tied": (tied, numbers),
    "channels last": (channels_last, images),
    "residual": (residual, images),
    "transformer": (transformer, sequences),
    "recurrent": (recurrent, sequences),
    "a tuple of inputs": (embedded, coded),
    "a dict of inputs": (embedded, named),
}
