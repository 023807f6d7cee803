import ctypes
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy.special import erf, softmax

from nrd_pyro import NRDRegressor, TableWarning


def evaluated(model, columns, digits=12):
    scope = {
        "erf": erf,
        "log": np.log,
        "exp": np.exp,
        "clip": np.clip,
        "where": np.where,
        "isnan": np.isnan,
    }
    scope |= {name: np.asarray(values) for name, values in columns.items()}
    exec(model.formula(digits), scope)
    return scope


@pytest.mark.parametrize("extrapolate", [False, True])
def test_the_text_is_the_prediction(extrapolate, quick, curve):
    x, y = curve[0] + [0, 1.7e9, 0], curve[1]
    model = quick(extrapolate=extrapolate).fit(x, y)
    new = x + [3, 0, 0]
    found = evaluated(model, {"x0": new[:, 0], "x1": new[:, 1]}, digits=6)["y"]
    assert found == pytest.approx(model.best_network().predict(new), abs=1e-4)


def test_with_a_log_target_it_is_the_mean(house_model, houses):
    x = houses[0]
    written = evaluated(house_model, x.rename(columns={"floor area": "floor_area"}))["price"]
    mean = house_model.best_network().predict(x)
    assert written == pytest.approx(mean, rel=0.01)
    assert written.mean() == pytest.approx(mean.mean(), rel=0.001)


@pytest.mark.parametrize("language", ["python", "c", "latex", "spreadsheet"])
def test_a_limit_on_one_side_has_no_made_up_other(language, house_model):
    text = house_model.formula(6, language=language)
    assert "e+300" not in text and "inf" not in text


def test_classes_get_logits(flower_model, flowers):
    x = flowers[0]
    scope = evaluated(
        flower_model, x.rename(columns=lambda name: name.replace(" (cm)", " cm").replace(" ", "_"))
    )
    chances = softmax(
        np.broadcast_arrays(*(scope[f"logit_{c}"] for c in flower_model.classes_)), 0
    ).T
    assert np.abs(chances - flower_model.best_network().predict_proba(x)).mean() < 0.03


def test_names_cannot_become_code(quick, curve):
    x = pd.DataFrame(curve[0], columns=["erf", "1/0\nraise SystemExit", "x"])
    model = quick().fit(x, pd.Series(curve[1], name="class"))
    scope = evaluated(model, {"erf_": x.iloc[:, 0], "_1_0_raise_SystemExit": x.iloc[:, 1]})
    assert scope["_class"] == pytest.approx(model.best_network().predict(x), abs=1e-6)


@pytest.fixture(scope="module")
def awkward():
    """A skewed input, gaps, numbers as levels, and levels that would break a language."""
    rng, rows = np.random.default_rng(0), 200
    x = pd.DataFrame({"int": np.exp(rng.normal(size=rows)), "k": rng.choice([1, 2, 3], rows)})
    x = x.assign(age=rng.normal(2000, 5, rows), zone=rng.choice(['a"*/b', "Zoë\\", "zoë\\x"], rows))
    y = (
        np.tanh(2 * np.log(x["int"]))
        + (x.k == 2)
        + x.age / 9
        + x.zone.str.contains("Z")
        + rng.normal(0, 0.1, rows)
    )
    x.loc[::9, "age"] = np.nan
    model = NRDRegressor(
        categorical="k", effort="quick", likelihood="gaussian", random_state=0
    ).fit(x, y)
    assert model.get_support().all()
    return x[:12], model, model.best_network().predict(x[:12])


def test_python(awkward):
    x, model, expected = awkward
    assert evaluated(model, x.rename(columns={"int": "int_"}))["y"] == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_c(awkward, tmp_path):
    x, model, expected = awkward
    (tmp_path / "f.c").write_text(model.formula(12, language="c"), "utf-8")
    flags = ["-std=c99", "-Wall", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "f.c", "-o", "f.so", "-lm"], cwd=tmp_path, check=True)
    predict = ctypes.CDLL(str(tmp_path / "f.so")).predict
    predict.restype, predict.argtypes = ctypes.c_double, [*[ctypes.c_double] * 3, ctypes.c_char_p]
    found = [predict(*row[:3], row[3].encode()) for row in x.itertuples(index=False)]
    assert found == pytest.approx(expected, abs=1e-6)


def test_spreadsheet(awkward):
    import formulas
    import schedula

    x, model, expected = awkward
    cell = (
        formulas.Parser()
        .ast(model.formula(12, language="spreadsheet").split("\n")[-1])[1]
        .compile()
    )
    for row, value in zip(x.itertuples(index=False), expected, strict=True):
        cells = {
            f"{letter}2": schedula.EMPTY if c != c else c
            for letter, c in zip("ABCD", row, strict=True)
        }
        assert float(np.asarray(cell(*map(cells.get, cell.inputs)))) == pytest.approx(
            value, abs=1e-6
        )


def test_latex_keeps_names_as_text(awkward):
    text = awkward[1].formula(3, language="latex")
    assert r"oë\textbackslash{}" in text and text.count("{") == text.count("}")


def test_a_linear_network_reads_as_a_line_and_rounding_is_reported(quick, curve):
    x, noise = curve[0][:, :2] * [10, 1], 0.001 * curve[0][:, 2]
    model = quick(hidden=0, prune=("inputs",), extrapolate=True).fit(
        x, 5 + 0.25 * x[:, 0] - 3 * x[:, 1] + noise
    )
    assert model.formula(2) == "y = 5 + 0.25*x0 - 3*x1"
    with pytest.warns(TableWarning, match="Rounding to 1 digits"):
        model.formula(1)


def test_a_blank_cell_is_not_the_level_zero(quick):
    import formulas
    import schedula

    rng = np.random.default_rng(0)
    dose = rng.choice([0, 1, 2, np.nan], 120)
    y = np.nan_to_num(dose, nan=8) + 0.1 * rng.normal(size=120)
    model = quick(categorical=["dose"]).fit(pd.DataFrame({"dose": dose}), y)
    text = model.formula(language="spreadsheet").splitlines()[-1]
    cell = formulas.Parser().ast(text)[1].compile()
    values = [float(np.asarray(cell(given))) for given in (0, schedula.EMPTY)]
    assert values == pytest.approx([0, 8], abs=0.1)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_c_of_an_empty_network_compiles():
    rng = np.random.default_rng(0)
    rare = (rng.random(100) < 0.2).astype(int)
    model = NRDRegressor(effort="quick", random_state=0).fit(rng.normal(size=(100, 1)), rare)
    assert not model.get_support().any()
    check = ["cc", "-x", "c", "-fsyntax-only", "-"]
    subprocess.run(check, input=model.formula(language="c"), text=True, check=True)
