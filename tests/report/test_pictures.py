import io
import re

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from nrd_pyro import plots

NAMES = ["<script>alert(1)</script>", "$\\frac{", "$\\frac{$"]
PLOTS = [
    "network",
    "relevance",
    "search",
    "effect",
    "effects",
    "predictions",
    "calibration",
    "interaction",
]


WORDS = {
    "network": ("floor area", "virginica"),
    "relevance": ("importance, in price", "importance, in probability"),
    "search": ("removed", "removed"),
    "effect": ("floor area", "chance of virginica"),
    "effects": ("zone", "chance of virginica"),
    "interaction": ("price", "petal"),
    "predictions": ("observed price", "versicolor"),
    "calibration": ("share of rows covered", "predicted probability"),
}


def svg_text(name, model):
    figure, buffer = Figure(), io.StringIO()
    ax = figure.subplots()
    assert getattr(plots, name)(model, ax=ax) is ax
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg")
    return buffer.getvalue()


@pytest.mark.parametrize("name", PLOTS)
def test_each_picture_draws_numbers_and_classes(name, house_model, flower_model):
    for model, words in ((house_model, WORDS[name][0]), (flower_model, WORDS[name][1])):
        assert words in svg_text(name, model)
        ax = getattr(plots, name)(model, ax=Figure().subplots())
        assert (ax.child_axes[0] if ax.child_axes else ax).has_data()


def test_an_additive_inputs_curve_rises_as_the_prediction_does(quick, curve):
    x, y = curve
    model = quick().fit(x, y)
    grid, drawn = plots.effect(model, "x1", Figure().subplots()).lines[0].get_data()
    rows = np.tile(np.median(x, 0), (len(grid), 1))
    rows[:, 1] = grid
    assert np.diff(drawn) == pytest.approx(np.diff(model.predict(rows)), abs=0.03)


def test_an_estimate_is_not_called_a_bound(house_model):
    assert plots.search(house_model, Figure().subplots()).get_ylabel() == "evidence estimate (nats)"


def test_names_stay_text(quick, curve, tmp_path):
    model = quick().fit(pd.DataFrame(curve[0], columns=NAMES), pd.Series(curve[1], name="$a^{$"))
    for name in ("network", "relevance", "effects"):
        text = svg_text(name, model)
        assert "&lt;script&gt;alert(1)&lt;/script&gt;" in text and "$\\frac{" in text
    model.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for text in (page, model._repr_html_()):
        assert "<script" not in text and "&lt;script&gt;alert(1)" in text and "$\\frac{" in text
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
