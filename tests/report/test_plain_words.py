"""What a new user reads first."""

import re
from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict
from typer.testing import CliRunner

import nrd_pyro
from nrd_pyro.cli.commands import app

JARGON = r"nats|ELBO|R-hat|effective|×|prior|wide network|Student"


def opening(model):
    return " ".join(model.summary().split("\n\n")[0].split())


def test_the_summary_opens_with_accuracy_what_matters_and_a_caution(house_model):
    words = opening(house_model)
    ours, linear = map(
        int, re.search(r"explains (\d+)%.*against (\d+)% for a linear", words).groups()
    )
    assert linear < ours <= 100
    assert "depends most on floor area, which raises it" in words
    assert "age, which lowers it" in words and "luck" not in words
    assert re.search(r"\. Take care: [^.]*\.$", words)
    assert not re.search(JARGON, house_model.summary())
    assert re.search("nats.*ELBO", house_model.summary(details=True), re.S)


def test_the_linear_figure_is_least_squares_on_unseen_rows(quick):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    y = x[:, 0] + x[:, 1] ** 2 + 0.5 * rng.normal(size=300)
    errors = cross_val_predict(LinearRegression(), x, y, cv=10) - y
    said = int(re.search(r"against (\d+)%", opening(quick().fit(x, y)))[1])
    assert said / 100 == pytest.approx(1 - np.mean(errors**2) / y.var(), abs=0.03)


def test_noise_is_called_noise(quick):
    rng = np.random.default_rng(1)
    words = opening(quick().fit(rng.normal(size=(25, 2)), rng.normal(size=25)))
    assert "No input has a clear" in words and "only 25 rows" in words


def test_the_report_names_its_source_and_shows_a_short_formula(houses, quick, tmp_path):
    pd.concat(houses, axis=1).to_csv(tmp_path / "<sales>.csv", index=False)
    table = nrd_pyro.read_table(tmp_path / "<sales>.csv")
    model = quick().fit(table.drop(columns="price"), table["price"])
    model.report(tmp_path / "page.html")
    page = re.sub(r"base64,[^\"]*", "", (tmp_path / "page.html").read_text())
    shown = page.partition("<details>")[0]
    for words in ("&lt;sales&gt;.csv", str(date.today()), nrd_pyro.__version__, "Take care"):
        assert words in shown
    (count,) = re.findall(r"(\d+) fitted numbers", shown)
    assert int(count) <= 10 and "clip" not in page and not re.search(JARGON, shown)


def test_help_has_the_common_options_first():
    printed = CliRunner().invoke(app, ["fit", "--help"]).stdout
    common = printed.partition("The kind of target:")[0]
    assert {"--target", "--out", "--report"} <= set(re.findall(r"--\w+", common))
    assert "--prior" not in common and "--prior" in printed
