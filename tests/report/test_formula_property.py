"""Every language gives what the small network predicts, for random networks and each likelihood."""

import ctypes
import re
import shutil
import subprocess

import formulas
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import erf

from nrd_pyro import NRDClassifier, NRDRegressor

TARGETS = {
    "gaussian": lambda u: 5 * u - 2,
    "student": lambda u: 5 * u - 2,
    "varying": lambda u: 5 * u - 2,
    "counts": lambda u: np.round(9 * u),
    "positive": lambda u: u + 0.1,
    "positive with zeros": lambda u: u * (u > 0.3),
    "proportion": lambda u: 0.9 * u + 0.05,
    "proportion with ends": lambda u: (2 * u - 0.5).clip(0, 1),
    "survival": lambda u: u + 0.1,
    "classes of two": lambda u: (u > 0.5).astype(int),
    "classes": lambda u: (3 * u).astype(int),
    "ordinal": lambda u: (4 * u).astype(int),
}


def random_model(name, rng):
    """A fit gives the scales and the likelihood. Its means are then drawn afresh."""
    x = pd.DataFrame({"a": rng.normal(size=30), "b": rng.normal(50, 9, 30)})
    likelihood = name.split()[0]
    estimator = NRDClassifier if likelihood in ("classes", "ordinal") else NRDRegressor
    hidden, skip = int(rng.integers(1, 4)), bool(rng.integers(2))
    model = estimator(likelihood=likelihood, search="none", hidden=hidden, skip=skip, max_time=1e-6)
    censored = {"censored": np.arange(30) % 5 == 0} if name == "survival" else {}
    model.set_params(random_state=0).fit(x, TARGETS[name](rng.permutation(30) / 30), **censored)
    posterior = model._fitted.best
    posterior.mean.copy_(torch.tensor(rng.normal(0, 0.7, len(posterior.mean))))
    if estimator is NRDClassifier:
        # A formula gives the probabilities at the mean weights, as if there were no doubt.
        for root in posterior.roots:
            root.mul_(1e-3)
    return model.best_network(), x[:4]


def in_python(text, row, outputs):
    scope = {"erf": erf} | {
        name: getattr(np, name) for name in ("log", "exp", "clip", "where", "isnan")
    }
    scope |= row
    exec(text, scope)
    return [scope[name] for name in outputs]


def in_latex(text, row, outputs):
    """Its few constructs are rewritten as Python's."""
    text = re.sub(r"\\text\{((?:\\.|[^}])*)\}", lambda name: name[1].replace("\\", ""), text)
    text = re.sub(r" \\times 10\^\{(-?\d+)\}", r"e\1", text)
    text = re.sub(r"h_\{(\d+)\}", r"h\1", text)
    words = {
        r"\left": "",
        r"\right": "",
        r"\,": "*",
        "&=": "=",
        " \\\\": "",
        r"\frac": "",
        "}{": ")/(",
    }
    text = re.sub(r"\\operatorname\{(\w+)\}|\\(exp|log|sin|cos)", r"\1\2", text)
    for old, new in (words | {"{": "(", "}": ")"}).items():
        text = text.replace(old, new)
    return in_python("\n".join(line for line in text.splitlines() if " = " in line), row, outputs)


def in_a_spreadsheet(text, row):
    cells = [
        formulas.Parser().ast(line)[1].compile() for line in text.splitlines() if line[0] == "="
    ]
    given = {"A2": row["a"], "B2": row["b"]}
    return [float(np.asarray(cell(*map(given.get, cell.inputs)))) for cell in cells]


def in_c(text, row, count, folder):
    (folder / "f.c").write_text(text, "utf-8")
    subprocess.run(
        ["cc", "-std=c99", "-shared", "-fPIC", "f.c", "-o", "f.so", "-lm"], cwd=folder, check=True
    )
    predict = ctypes.CDLL(str(folder / "f.so")).predict
    predict.restype = ctypes.c_double
    out = (ctypes.c_double * count)()
    result = predict(*map(ctypes.c_double, row.values()), out)
    return list(out) if count > 1 else [result]


@pytest.mark.filterwarnings("ignore::nrd_pyro.TableWarning")
@pytest.mark.parametrize(("seed", "name"), list(enumerate(TARGETS)))
def test_each_language_ends_in_the_prediction(seed, name, tmp_path):
    model, x = random_model(name, np.random.default_rng(seed))
    has_classes = hasattr(model, "classes_")
    predicted = model.predict_proba(x) if has_classes else model.predict(x)[:, None]
    outputs = re.findall(r"formula for (.*) is:", model.formula(12, language="spreadsheet"))[
        0
    ].split(", ")
    for row, expected in zip(x.to_dict("records"), predicted[:, -len(outputs) :], strict=True):
        values = in_python(model.formula(12), row, outputs)
        assert values == pytest.approx(expected, rel=0.01, abs=0.003)
        assert in_latex(model.formula(12, language="latex"), row, outputs) == pytest.approx(values)
    assert in_a_spreadsheet(model.formula(12, language="spreadsheet"), row) == pytest.approx(values)
    if shutil.which("cc"):
        assert in_c(model.formula(12, language="c"), row, len(outputs), tmp_path) == pytest.approx(
            values
        )
