import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nrd_pyro
from nrd_pyro.cli import commands, flags
from nrd_pyro.fit.settings import EFFORTS
from nrd_pyro.likelihoods import FOR_CLASSES, FOR_NUMBERS
from nrd_pyro.nrd.posterior import FAMILIES
from nrd_pyro.nrd.priors import PRIORS
from nrd_pyro.nrd.select import PROCEDURES
from nrd_pyro.report.languages import LANGUAGES
from nrd_pyro.report.page import picture
from nrd_pyro.search.trials import Search
from nrd_pyro.storage import outputs

SUNSPOTS = Path(nrd_pyro.__file__).parent / "data" / "sunspots.csv"
QUICK = "--effort quick --likelihood gaussian"


@pytest.fixture
def nrd(monkeypatch, capsys, tmp_path, curve):
    """Runs the command in a folder that holds `t.csv`."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(curve[0], columns=["a", "b", "c"]).assign(y=curve[1]).to_csv("t.csv", index=False)
    Path("sun.csv").write_bytes(SUNSPOTS.read_bytes())

    def run(line, code=0):
        monkeypatch.setattr(sys, "argv", ["nrd", *line.split()])
        with pytest.raises(SystemExit) as ended:
            commands.main()
        printed = capsys.readouterr()
        assert ended.value.code == code, printed.err
        return printed

    return run


def test_fit_show_and_predict(nrd, curve):
    found = json.loads(nrd(f"fit t.csv --target y {QUICK} --json --out m.nrd --report r.html").out)
    assert (found["rows"], found["kept_inputs"]) == (60, ["a", "b"]) and found["hidden_nodes"] >= 1
    assert f"{found['elbo']:.1f} nats" in nrd("show m.nrd --details").out
    assert "<img" in Path("r.html").read_text("utf-8")
    table = pd.read_csv(io.StringIO(nrd("predict m.nrd t.csv").out))
    assert list(table)[:4] == ["mean", "sd", "lower", "upper"]
    assert table["mean"].to_numpy() == pytest.approx(nrd_pyro.load("m.nrd").predict(curve[0]))


def test_a_saved_model_explains_selects_and_gives_a_chosen_size(nrd):
    nrd(f"fit t.csv --target y {QUICK} --out m.nrd")
    quantiles = pd.read_csv(io.StringIO(nrd("predict m.nrd t.csv --quantile 0.05").out))
    assert quantiles.iloc[:, -1].to_numpy() == pytest.approx(quantiles["lower"])
    explained = pd.read_csv(io.StringIO(nrd("explain m.nrd t.csv").out))
    total = explained["base"] + explained.filter(like="_contribution").sum(axis=1)
    assert total.to_numpy() == pytest.approx(quantiles["mean"])
    assert json.loads(nrd("show m.nrd --fdr 0.01 --json").out)["discoveries"] == ["a", "b"]
    assert json.loads(nrd("show m.nrd --max-inputs 1 --json").out)["kept_inputs"] == ["a"]
    assert "clip" not in nrd("show m.nrd --within 0.5 --plain").out


@pytest.mark.slow
def test_a_series(nrd):
    printed = nrd(f"fit sun.csv --target sunspots --lags 12 {QUICK} --out m.nrd --details").out
    assert "from 12×8×1 to " in printed
    table = pd.read_csv(io.StringIO(nrd("predict m.nrd sun.csv").out))
    assert (
        np.corrcoef(table["mean"], nrd_pyro.sunspots()["sunspots"][12:])[0, 1] > 0.9
        and table["year"][0] == 1712
    )
    Path("sun.csv").write_text("\n".join(SUNSPOTS.read_text().splitlines()[:70]))
    lines = nrd(
        "forecast sun.csv --target sunspots --lags 2 --steps 3 --likelihood gaussian --plot fan.png"
    ).out.splitlines()
    assert [line[:5] for line in lines] == ["year,", "1769,", "1770,", "1771,"]
    assert Path("fan.png").read_bytes().startswith(b"\x89PNG")


def test_text_is_classes_and_stays_text_in_csv(nrd):
    frame = pd.read_csv("t.csv")
    frame.assign(y=np.where(frame["y"] > 0, "=1+1", "no")).to_csv("t.csv", index=False)
    assert "read as classes" in nrd("fit t.csv --target y --effort quick --out m.nrd").err
    assert set(pd.read_csv(io.StringIO(nrd("predict m.nrd t.csv").out))["class"]) == {"'=1+1", "no"}
    assert "has the text" in nrd("fit t.csv --target y --regress", 1).err


def test_several_targets(nrd):
    assert json.loads(nrd(f"fit t.csv --target y --target b {QUICK} --json").out)[
        "structure"
    ].endswith("×2")


def test_check_and_compare(nrd):
    (target,) = json.loads(nrd(f"check t.csv --target y {QUICK} --folds 2 --json").out)["targets"]
    assert target["error"] < 0.6 * target["linear_error"] and len(target["thirds"]) == 3
    text = nrd(
        "compare t.csv --target y --prior ard --prior nrd --folds 2 --hidden 2 --search none "
        "--plot c.svg"
    ).out
    assert "ard" in text and "log_density" in text and "<svg" in Path("c.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "cell", "words"),
    [
        ("fit none.csv --target y", "1", "no file none.csv"),
        ("fit t.csv --target z", "1", "no column 'z'"),
        ("fit t.csv --target y", "oops", "line 62 has the text 'oops'"),
        ("fit t.csv --target y", "inf", "'b' has inf on line 62"),
        ("fit t.csv --target y --lags 60", "1", "Too few rows"),
        ("fit t.csv --target y --out nowhere/m.nrd", "1", "folder does not exist"),
        ("fit t.csv --target y --out t.csv", "1", "overwritten"),
        ("show t.csv", "1", "not a model file"),
    ],
)
def test_bad_input_gets_one_line(line, cell, words, nrd):
    with open("t.csv", "a") as file:
        file.write(f"1,{cell},1,1\n")
    printed = nrd(line, 1)
    assert words in printed.err and printed.err.count("\n") == 1 and not printed.out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_best_so_far(number, nrd, monkeypatch, curve):
    original = Search.judge

    def judge_and_interrupt(bench, *given):
        monkeypatch.setattr(Search, "judge", original)
        signal.raise_signal(number)
        return original(bench, *given)

    monkeypatch.setattr(Search, "judge", judge_and_interrupt)
    printed = nrd("fit t.csv --target y", 130)
    assert "saved in interrupted.nrd" in printed.err and "stopped early" in printed.out
    assert nrd_pyro.load("interrupted.nrd").score(*curve) > 0.9


@pytest.mark.parametrize(
    "line", ["--help", "fit --help", "fit", f"fit {SUNSPOTS.name} --target y --prior flat"]
)
def test_help_and_argument_errors_do_not_import_torch(line):
    command = [sys.executable, "-X", "importtime", "-m", "nrd_pyro", *line.split()]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=SUNSPOTS.parent)
    assert "Usage: nrd" in ran.stdout + ran.stderr and " torch\n" not in ran.stderr


def test_choices_are_the_librarys():
    assert set(flags.PriorName) == set(PRIORS)
    assert set(flags.SearchName) == set(PROCEDURES) and set(flags.PosteriorName) == set(FAMILIES)
    assert set(flags.LikelihoodName) == {*FOR_NUMBERS, *FOR_CLASSES}
    assert set(flags.EffortName) == set(EFFORTS) and set(flags.LanguageName) == set(LANGUAGES)


def test_inspect_needs_no_torch_and_survives_an_ascii_stream(tmp_path):
    (tmp_path / "t.csv").write_text("größe;tag\x1b[2J\n1,5;31.12.2023\n2,5;01.02.2024\n", "utf-8")
    command = [sys.executable, "-X", "importtime", "-m", "nrd_pyro", "inspect", "t.csv"]
    ran = subprocess.run(
        command, capture_output=True, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert b"decimal comma" in ran.stdout and b"day/month" in ran.stdout
    assert b" torch\n" not in ran.stderr and b"\x1b" not in ran.stdout


def test_a_new_file_is_read_as_the_training_file_was(nrd):
    days = pd.date_range("2023-01-01", periods=60, freq="3D")
    mass = np.random.default_rng(0).uniform(1, 9, 60).round(2)
    table = pd.DataFrame(
        {"day": days.strftime("%m/%d/%Y"), "mass": mass, "y": days.day_of_year / 10 + mass}
    )
    table.to_csv("t.csv", sep="\t", decimal=",", index=False)
    Path("new.csv").write_text("day\tmass\n02/04/2023\t1,250\n")
    nrd(f"fit t.csv --target y {QUICK} --out m.nrd")
    assert pd.read_csv(io.StringIO(nrd("predict m.nrd new.csv").out))["mean"][0] == pytest.approx(
        4.75, abs=0.2
    )
    model = nrd_pyro.load("m.nrd")
    assert model.predict(nrd_pyro.read_table("new.csv", like=model)) == pytest.approx(4.75, abs=0.2)
    with (
        pytest.warns(nrd_pyro.TableWarning),
        pytest.raises(nrd_pyro.TableError, match="like=model"),
    ):
        model.predict(nrd_pyro.read_table("new.csv"))
    Path("new.csv").write_text("day\tmass\n02/04/2023\t1\n25/04/2023\t1\n")
    assert "'25/04/2023'" in nrd("predict m.nrd new.csv", 1).err


def test_effects_and_formulas(nrd):
    nrd(f"fit t.csv --target y {QUICK} --keep c --out m.nrd")
    found = json.loads(nrd("effects m.nrd --contrast b -1 1 --json").out)
    assert [row["input"] for row in found["effects"]] == ["a", "b", "c"]
    assert found["contrast"][0]["estimate"] == pytest.approx(1, abs=0.1)
    assert "probability" in nrd("effects m.nrd").out
    assert nrd("show m.nrd --formula --language c").out.startswith("#include")


@pytest.mark.slow
def test_censoring_weights_and_ratings(nrd):
    frame = pd.read_csv("t.csv")
    frame.assign(
        y=np.exp(frame.y), lost=np.where(frame.c > 1, "yes", "no"), w=2 + frame.c.abs()
    ).to_csv("s.csv", index=False)
    given = (
        "s.csv --target y --censored lost --weights w --weight-kind survey --effort quick --json"
    )
    assert json.loads(nrd(f"fit {given} --out m.nrd").out)["likelihood"] == "survival"
    table = pd.read_csv(io.StringIO(nrd("predict m.nrd t.csv --at 1").out))
    assert np.mean((table["survival_1"] > 0.5) == (frame.y > 0)) > 0.9
    frame.assign(y=pd.cut(frame.y, 3, labels=["lo", "mid", "hi"])).to_csv("t.csv", index=False)
    found = json.loads(
        nrd("fit t.csv --target y --order lo --order mid --order hi --effort quick --json").out
    )
    assert (found["classes"], found["likelihood"]) == (["lo", "mid", "hi"], "ordinal")


def test_causes(nrd):
    rng = np.random.default_rng(0)
    answers = rng.random((400, 5)) < np.where(rng.random((400, 1)) < 0.5, 0.85, 0.15)
    pd.DataFrame(np.where(answers, "yes", "no")).add_prefix("q").to_csv("q.csv", index=False)
    assert (
        json.loads(nrd("causes q.csv --model boltzmann --json --out m.nrd --report r.html").out)[
            "hidden_nodes"
        ]
        == 1
    )
    assert "cause 1" in nrd("show m.nrd").out and "<img" in Path("r.html").read_text("utf-8")
    assert "Column 'a' must hold two values" in nrd("causes t.csv", 1).err


def test_a_locked_folder_is_refused_before_the_fit(nrd, monkeypatch):
    def locked(**given):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("tempfile.TemporaryFile", locked)
    assert (
        nrd("fit t.csv --target nothing --out m.nrd", 1).err
        == "error: Cannot write m.nrd: Permission denied\n"
    )


def test_a_failed_save_still_prints_the_summary(nrd, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    printed = nrd(f"fit t.csv --target y {QUICK} --out m.nrd", 1)
    assert "Held out" in printed.out and "No space" in printed.err
    assert not Path("m.nrd").exists()


def test_inspect_counts_the_labels_that_it_leaves_out(nrd):
    pd.DataFrame({"shop": list("abcdefghij") * 3, "y": range(30)}).to_csv("s.csv", index=False)
    assert "and 7 more" in nrd("inspect s.csv").out


def test_a_stopped_fit_leaves_a_finished_model(nrd):
    nrd(f"fit t.csv --target y {QUICK} --out m.nrd")
    finished = Path("m.nrd").read_bytes()
    printed = nrd("fit t.csv --target y --max-time 0.001 --out m.nrd --force", 1)
    assert Path("m.nrd").read_bytes() == finished and "interrupted.nrd" in printed.err
    with pytest.raises(FileExistsError, match="finished"):
        nrd_pyro.load("interrupted.nrd").save("m.nrd")


def test_an_output_replaces_only_its_own_kind(nrd):
    nrd(f"fit t.csv --target y {QUICK} --out m.nrd --report r.html")
    Path("parts").mkdir()
    pd.read_csv("t.csv").to_parquet("parts/0.parquet")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for line in (
        "fit t.csv --target y --out sun.csv",
        "fit t.csv --target y --report m.nrd",
        "predict m.nrd t.csv --out sun.csv",
        "predict m.nrd t.csv --out t.csv --force",
        "predict m.nrd parts --out parts/0.parquet --force",
        "predict m.nrd parts --out parts/new.csv",
        "suggest t.csv --target y --out sun.csv",
        "forecast sun.csv --target sunspots --lags 2 --steps 1 --out t.csv",
    ):
        assert nrd(line, 1).err.startswith("error: ")
    assert before == {path: path.read_bytes() for path in Path().rglob("*.*")}
    for line in ("--out p.csv", "--out p.csv", "--out sun.csv --force"):
        nrd(f"predict m.nrd t.csv {line}")
    nrd("show m.nrd --report r.html")
    assert Path("sun.csv").read_bytes() == Path("p.csv").read_bytes()


@pytest.mark.parametrize("form", ["png", "svg", "pdf"])
def test_a_picture_is_known_for_ours(form, tmp_path):
    (tmp_path / "picture").write_bytes(picture(lambda ax: None, (1, 1), form))
    assert outputs.PICTURE.recognises(tmp_path / "picture")


@pytest.mark.slow
def test_the_readmes_command_gives_a_file_that_predicts_and_has_effects(nrd):
    nrd("fit sun.csv --target sunspots --lags 12 --out m.nrd")
    assert len(pd.read_csv(io.StringIO(nrd("predict m.nrd sun.csv").out))) == 297
    found = json.loads(nrd("effects m.nrd --step sunspots_lag1=10 --json").out)["effects"][0]
    assert found["change"] == "+10" and 5 < found["lower"] < found["upper"] < 15
    assert "linear model" in nrd("check m.nrd sun.csv").out
