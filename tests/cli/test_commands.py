import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nrd_pyro
from nrd_pyro.cli import commands
from nrd_pyro.networks.shallow.posterior import FAMILIES
from nrd_pyro.likelihoods import NOISES
from nrd_pyro.core.priors import PRIORS
from nrd_pyro.search.procedures import PROCEDURES
from nrd_pyro.search.trials import Search

SUNSPOTS = Path(nrd_pyro.__file__).parent / "data" / "sunspots.csv"
QUICK = "--restarts 1 --noise gaussian"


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
    assert f"{found['elbo']:.1f} nats" in nrd("show m.nrd").out and "<img" in Path(
        "r.html"
    ).read_text("utf-8")
    table = pd.read_csv(io.StringIO(nrd("predict m.nrd t.csv").out))
    assert list(table)[:4] == ["mean", "sd", "lower", "upper"]
    assert table["mean"].to_numpy() == pytest.approx(nrd_pyro.load("m.nrd").predict(curve[0]))


def test_a_series(nrd):
    assert "12×8×1 → " in nrd(f"fit sun.csv --target sunspots --lags 12 {QUICK} --out m.nrd").out
    table = pd.read_csv(io.StringIO(nrd("predict m.nrd sun.csv").out))
    assert (
        np.corrcoef(table["mean"], nrd_pyro.sunspots()["sunspots"][12:])[0, 1] > 0.9
        and table["year"][0] == 1712
    )
    Path("sun.csv").write_text("\n".join(SUNSPOTS.read_text().splitlines()[:70]))
    lines = nrd(
        "forecast sun.csv --target sunspots --lags 2 --steps 3 --noise gaussian --plot fan.png"
    ).out.splitlines()
    assert [line[:5] for line in lines] == ["year,", "1769,", "1770,", "1771,"]
    assert Path("fan.png").read_bytes().startswith(b"\x89PNG")


def test_text_is_classes_and_stays_text_in_csv(nrd):
    frame = pd.read_csv("t.csv")
    frame.assign(y=np.where(frame["y"] > 0, "=1+1", "no")).to_csv("t.csv", index=False)
    assert "read as classes" in nrd("fit t.csv --target y --restarts 1 --out m.nrd").err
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


def test_ctrl_c_saves_the_best_so_far(nrd, monkeypatch, curve):
    original = Search.judge

    def judge_and_interrupt(bench, *given):
        monkeypatch.setattr(Search, "judge", original)
        signal.raise_signal(signal.SIGINT)
        return original(bench, *given)

    monkeypatch.setattr(Search, "judge", judge_and_interrupt)
    printed = nrd("fit t.csv --target y")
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
    assert set(commands.PriorName) == set(PRIORS) and set(commands.NoiseName) == {"auto", *NOISES}
    assert set(commands.SearchName) == set(PROCEDURES) and set(commands.PosteriorName) == set(
        FAMILIES
    )
