"""A torch module as ONNX, through torch's own exporter."""

import json
import logging
import warnings
from importlib.util import find_spec

import torch

from nrd_pyro.tabular.prediction.as_module import PredictingModule


def onnx_bytes(module: PredictingModule) -> bytes:
    """Its input is `x`, of doubles. Its metadata name the columns, levels and classes."""
    if not find_spec("onnxscript"):
        raise ValueError(
            'Export needs the onnx extra: pip install ".[onnx]" in a clone of nrd_pyro'
        )
    from onnx import TensorProto
    from onnxscript import opset18 as op

    def erf(z):  # type: ignore[no-untyped-def]
        # onnxruntime has no Erf for doubles. The compiled predictions are single there too.
        return op.CastLike(op.Erf(op.Cast(z, to=TensorProto.FLOAT)), z)

    classes = module.targets.classes
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                (torch.ones(3, len(module.columns), dtype=torch.float64),),
                input_names=["x"],
                output_names=["probabilities"] if classes else ["mean", "sd"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                custom_translation_table={torch.ops.aten.erf.default: erf},
                opset_version=18,
                dynamo=True,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    assert program is not None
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
    for key, entries in {
        "columns": module.columns,
        "levels": module.levels,
        "salts": {column.name: column.salt for column in module.schema.columns if column.salt},
        "classes": classes,
    }.items():
        proto.metadata_props.add(key=key, value=json.dumps(entries))
    return bytes(proto.SerializeToString())
