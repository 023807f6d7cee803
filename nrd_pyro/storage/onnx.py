"""A torch module as ONNX, through torch's own exporter."""

import json
import logging
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from string import ascii_lowercase
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from nrd_pyro.predict.as_module import PredictingModule

_ARITHMETIC = re.compile(r"_*r?(add|sub|mul|div|truediv|clamp|clip|where|eq|ne|lt|le|gt|ge)_*")


def _log_gamma(z: torch.Tensor) -> torch.Tensor:
    """Of positive numbers, to ten places: Stirling's series at z + 8, brought back down to z."""
    raised = z + 8
    series = 1 / (12 * raised) - 1 / (360 * raised**3) + 1 / (1260 * raised**5)
    stirling = (raised - 0.5) * raised.log() - raised + _exact(math.log(2 * math.pi) / 2) + series
    return stirling - sum((z + step).log() for step in range(8))


class _Exportable(TorchFunctionMode):
    """Each Python float becomes a tensor, which the exporter does not round to single precision.

    The log gamma function, which ONNX lacks, is written out.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name == "lgamma":
            return _log_gamma(*args)
        if _ARITHMETIC.fullmatch(name):
            args = [_exact(value) for value in args]
            kwargs = {key: _exact(value) for key, value in kwargs.items()}
        return function(*args, **kwargs)


def _exact(value: Any) -> Any:
    return torch.tensor(value, dtype=torch.float64) if isinstance(value, float) else value


class _Exact(torch.nn.Module):
    def __init__(self, module: PredictingModule) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: torch.Tensor) -> Any:
        with _Exportable():
            return self.module(x)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on much that a user can do nothing about."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript")]
    with ExitStack() as restoring, warnings.catch_warnings(action="ignore"):
        for logger in loggers:
            restoring.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def _write_as_einsum(transpose: Any) -> None:
    """Before 1.25, onnxruntime fuses a Transpose into a product that it lacks for doubles."""
    from onnx.helper import make_attribute

    order = transpose.attribute.pop().ints
    equation = f"{ascii_lowercase[: len(order)]}->{''.join(ascii_lowercase[at] for at in order)}"
    transpose.op_type = "Einsum"
    transpose.attribute.append(make_attribute("equation", equation))


def onnx_bytes(module: PredictingModule) -> bytes:
    """Its input is `x`, of doubles. Its metadata name the columns, levels and classes."""
    if not find_spec("onnxscript"):
        raise ValueError(
            'Export needs the onnx extra: pip install ".[onnx]" in a clone of nrd_pyro'
        )
    from onnx import TensorProto
    from onnxscript import opset18 as op
    from onnxscript import optimizer

    def erf(z):  # type: ignore[no-untyped-def]
        # onnxruntime has no Erf for doubles. The compiled predictions are single there too.
        return op.CastLike(op.Erf(op.Cast(z, to=TensorProto.FLOAT)), z)

    classes = module.targets.classes
    example = torch.ones(3, len(module.columns), dtype=torch.float64)
    # Whatever is cached on a first run must not be cached from a trace.
    module(example)
    with _quietly():
        program = torch.onnx.export(
            _Exact(module).eval(),
            (example,),
            # The optimiser takes any tiny constant for zero, whatever the units.
            optimize=False,
            input_names=["x"],
            output_names=["probabilities"] if classes else ["mean", "sd"],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            custom_translation_table={torch.ops.aten.erf.default: erf},
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
        assert program is not None
        optimizer.fold_constants(program.model)
        optimizer.remove_unused_nodes(program.model)
    graph = program.model.graph
    names = {value.name for value in graph.outputs}
    for value in (value for node in graph for value in node.outputs):
        # The exporter names a value after its operation, and one of those is a mean.
        if value.name in names and not value.is_graph_output():
            value.name = f"inner_{value.name}"
    proto = program.model_proto
    for node in proto.graph.node:
        # These hold stack traces, with the exporting machine's paths.
        del node.metadata_props[:]
        if node.op_type == "Transpose":
            _write_as_einsum(node)
    for key, entries in {
        "columns": module.columns,
        "levels": module.levels,
        "salts": {column.name: column.salt for column in module.schema.columns if column.salt},
        "classes": classes,
    }.items():
        proto.metadata_props.add(key=key, value=json.dumps(entries))
    return bytes(proto.SerializeToString())
