import numpy as np
import pandas as pd
import pytest
from scipy.special import erf, softmax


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
    assert found == pytest.approx(model.predict(new), abs=1e-4)


def test_with_a_log_target_it_is_the_median(house_model, houses):
    x = houses[0]
    median = house_model.best_network().predict_interval(x, 1e-9)[0]
    assert evaluated(house_model, x.rename(columns={"floor area": "floor_area"}))[
        "price"
    ] == pytest.approx(median)


def test_classes_get_logits(flower_model, flowers):
    x = flowers[0]
    scope = evaluated(
        flower_model, x.rename(columns=lambda name: name.replace(" (cm)", " cm").replace(" ", "_"))
    )
    chances = softmax([scope[f"logit_{name}"] for name in flower_model.classes_], 0).T
    assert np.abs(chances - flower_model.best_network().predict_proba(x)).mean() < 0.03


def test_names_cannot_become_code(quick, curve):
    x = pd.DataFrame(curve[0], columns=["erf", "1/0\nraise SystemExit", "x"])
    model = quick().fit(x, pd.Series(curve[1], name="class"))
    scope = evaluated(model, {"erf_": x.iloc[:, 0], "_1_0_raise_SystemExit": x.iloc[:, 1]})
    assert scope["_class"] == pytest.approx(model.predict(x))
