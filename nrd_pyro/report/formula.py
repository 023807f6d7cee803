"""The small network as named expressions, in the user's names and units."""

import math

import numpy as np

from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report.expressions import (
    applied,
)
from nrd_pyro.report.formula_builder import Assignment, Builder, Formula, Terms, typical_rows
from nrd_pyro.report.formula_endings import ending, ending_names
from nrd_pyro.report.formula_law import law_formula
from nrd_pyro.report.formula_means import noise_inputs, output_places, output_weights, real_mean
from nrd_pyro.tables.errors import printable


def node_words(fitted: Fitted) -> list[str]:
    """What each hidden node responds to: the inputs with a third of its largest weight or more."""
    structure = fitted.best.structure
    words = []
    x = fitted.predictor.encoder.for_training(typical_rows(fitted).codes[:1000])[
        structure.columns(structure.fed)
    ]
    starts = np.cumsum([0, *(structure.widths[id] for id in structure.fed)])
    for row in fitted.best.layers.hidden.numpy():
        reach = [(row[a:b] @ x[a:b]).std() for a, b in zip(starts, starts[1:], strict=False)]
        chosen = [at for at in np.argsort(reach)[::-1][:4] if reach[at] > max(reach) / 3]
        verbs = {
            at: "varies"
            if fitted.schema.columns[structure.fed[at]].levels
            else "rises"
            if row[starts[at]] > 0
            else "falls"
            for at in chosen
        }
        named = (
            f"{verb} with {printable(fitted.names[structure.fed[at]])}"
            for at, verb in verbs.items()
        )
        words.append(", ".join(named) or "is constant")
    return words


def formula(fitted: Fitted, digits: int, language: str = "python", plain: bool = False) -> Formula:
    builder = Builder(fitted, digits, language, plain)
    if fitted.law:
        return law_formula(builder, fitted.law)
    structure = fitted.best.structure
    likelihood = fitted.best.model.likelihood
    hidden = fitted.best.layers.hidden
    wanted = ending_names(fitted)
    used = {*structure.inputs, *noise_inputs(fitted)}
    names = {id: builder.name(fitted.names[id]) for id in structure.read if id in used}
    outputs = [builder.name(name) for name in wanted]
    unread = {
        id: Terms([], np.zeros((structure.widths[id], 0)), np.zeros(structure.widths[id]))
        for id in used
    }
    parts = unread | {id: builder.terms(id, name) for id, name in names.items()}
    nodes = []
    fed = [parts[id] for id in structure.fed]
    places = np.arange(hidden.numel()).reshape(hidden.shape)
    for number, (row, words) in enumerate(zip(hidden.numpy(), node_words(fitted), strict=True), 1):
        line = builder.fitted_line(f"h{number}", places[number - 1], row, math.sqrt(0.5), fed)
        nodes.append(
            Terms(
                [builder.let(f"h{number}", applied("erf", line), "" if plain else words)],
                np.ones((1, 1)),
                np.zeros(1),
            )
        )
    features = [*nodes, *(parts[id] for id in structure.skipping)]
    if likelihood.is_real:
        values = [
            real_mean(builder, name, target, features, parts) for target, name in enumerate(outputs)
        ]
    else:
        labels = fitted.predictor.targets.output_names(structure.outputs)
        rows = zip(labels, output_places(fitted), output_weights(fitted), strict=True)
        lines = [builder.fitted_line(*row, 1.0, features) for row in rows]
        values = ending(builder, lines, features)
    builder.assignments += [
        Assignment(name, value) for name, value in zip(outputs, values, strict=True)
    ]
    return Formula(builder.inputs, builder.assignments, outputs, builder.constants)
