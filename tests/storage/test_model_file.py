import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nrd_pyro
from nrd_pyro import ModelFileError, Prior

SAVED = Path(__file__).parent / "saved"


@pytest.fixture
def path(house_model, tmp_path):
    house_model.save(tmp_path / "model.nrd", rows=True)
    return tmp_path / "model.nrd"


def test_identical_in_a_new_process(house_model, houses, path, tmp_path):
    houses[0].to_pickle(tmp_path / "x.pkl")
    code = (
        "import nrd_pyro, numpy, pandas; numpy.save('out', "
        "nrd_pyro.load('model.nrd').predict(pandas.read_pickle('x.pkl'), True))"
    )
    # The last bits of a sum depend on the number of threads, so both processes use one.
    code = "import torch; torch.set_num_threads(1); " + code
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert np.array_equal(np.load(tmp_path / "out.npy"), house_model.predict(houses[0], True))


def test_loaded_and_unpickled_models_are_whole(house_model, houses, path):
    for copy in (nrd_pyro.load(path), pickle.loads(pickle.dumps(house_model))):
        assert (
            copy.summary() == house_model.summary()
            and copy.get_params() == house_model.get_params()
        )
        assert copy.trials_.equals(house_model.trials_)
        assert copy.predict_table(houses[0]).equals(house_model.predict_table(houses[0]))


def test_a_users_prior_prunes_exports_and_loads_without_its_code(quick, curve, tmp_path):
    class BySource(Prior):
        def factors(self, weight):
            return [weight.source]

    model = quick(prior=BySource()).fit(*curve)
    model.save(tmp_path / "model", rows=True)
    loaded = nrd_pyro.load(tmp_path / "model")
    assert loaded.get_support().tolist() == [True, True, False] and "bysource" in loaded.summary(
        True
    )
    assert np.array_equal(loaded.predict(curve[0], True), model.predict(curve[0], True))
    assert (
        loaded.to_arviz(draws=5, network="wide")
        .posterior["input_precision"]
        .equals(model.to_arviz(draws=5, network="wide").posterior["input_precision"])
    )


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "pickle", "object array"])
def test_damage_is_refused_and_runs_nothing(damage, path, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    data = path.read_bytes()
    with path.open("wb") as file:
        if damage == "object array":
            np.savez(file, model=np.array([Trap()]))
        else:
            flipped = data[:300] + bytes([data[300] ^ 255]) + data[301:]
            file.write(
                {
                    "empty": b"",
                    "cut": data[:-200],
                    "flipped": flipped,
                    "pickle": pickle.dumps(Trap()),
                }[damage]
            )
    with pytest.raises(ModelFileError, match="damaged"):
        nrd_pyro.load(path)
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_is_refused(path):
    arrays = dict(np.load(path))
    text = json.dumps(json.loads(arrays["model"].tobytes()) | {"version": 99})
    with path.open("wb") as file:
        np.savez(file, **arrays | {"model": np.frombuffer(text.encode(), np.uint8)})
    with pytest.raises(ModelFileError, match="version 99.*Upgrade"):
        nrd_pyro.load(path)


def test_a_failed_save_leaves_the_old_file(flower_model, path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        flower_model.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "name", ["table", "outputs", "paper", "own-prior", "binary", "classes", "series"]
)
def test_models_of_format_1_open_whole(name):
    """These files are never regenerated. A new format adds its own beside them."""
    model = nrd_pyro.load(SAVED / f"1-{name}.nrd")
    record = json.loads((SAVED / f"1-{name}.json").read_text())
    table = model.predict_table(pd.DataFrame(record["x"]))
    expected = pd.DataFrame(record["predictions"])
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, rtol=1e-6)
    assert (model.elbo_, model.get_support().tolist()) == (record["elbo"], record["support"])
    assert str(model.structure_) in model.summary(True) and len(model.trials_) == record["trials"]
    assert np.isfinite(model.to_arviz(draws=5, network="wide").log_likelihood["y"]).all()


def test_a_model_of_format_1_can_be_saved_again(tmp_path):
    old = nrd_pyro.load(SAVED / "1-table.nrd")
    x = pd.DataFrame(json.loads((SAVED / "1-table.json").read_text())["x"])
    old.save(tmp_path / "new.nrd", rows=True)
    assert nrd_pyro.load(tmp_path / "new.nrd").predict_table(x).equals(old.predict_table(x))


def test_saving_keeps_a_files_permissions(house_model, path):
    path.chmod(0o600)
    house_model.save(path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("path", sorted(SAVED.glob("[2345]-*.nrd")), ids=lambda path: path.stem)
def test_models_of_later_formats_open_whole(path):
    model, record = nrd_pyro.load(path), json.loads(path.with_suffix(".json").read_text())
    x = pd.DataFrame(record["x"])
    if "scores" in record:
        assert model.score_samples(x) == pytest.approx(record["scores"], rel=1e-4)
        assert len(model.edges()) == record["edges"] and "cause" in model.summary()
        return
    expected = pd.DataFrame(record["predictions"])
    pd.testing.assert_frame_equal(model.predict_table(x), expected, check_dtype=False, rtol=1e-3)
    assert (model.elbo_, model.get_support().tolist()) == (record["elbo"], record["support"])
    assert str(model.structure_) in model.summary(True)
    rows = (x, expected["mean"].round()) if "no-rows" in path.name else ()
    if "path" in record:
        assert model.path_["weights"].tolist() == record["path"]
        assert model.effects()["estimate"].tolist() == pytest.approx(record["effects"], rel=1e-3)
        assert model.best_network(max_weights=record["path"][0]).n_weights_ == record["path"][0]
    assert np.isfinite(model.to_arviz(*rows, draws=6, network="wide").log_likelihood["y"]).all()


def test_a_model_of_format_1_reads_percentages_as_it_did(tmp_path):
    """It learned 12% as 12, and `read_table` now gives 0.12."""
    record = json.loads((SAVED / "1-percent.json").read_text())
    (tmp_path / "new.csv").write_text(record["file"])
    predicted = nrd_pyro.load(SAVED / "1-percent.nrd").predict(
        nrd_pyro.read_table(tmp_path / "new.csv")
    )
    assert predicted == pytest.approx(record["predictions"], rel=1e-6)


def test_python_outputs_replace_only_their_own_kind(flower_model, tmp_path):
    writers = {"m.nrd": flower_model.save, "r.html": flower_model.report}
    for name, write in (writers | {"m.onnx": flower_model.export}).items():
        (tmp_path / name).write_text("a,b\n1,2\n")
        with pytest.raises(FileExistsError, match="force"):
            write(tmp_path / name)
        assert (tmp_path / name).read_text() == "a,b\n1,2\n"
    flower_model.save(tmp_path / "m.nrd", force=True)
    flower_model.save(tmp_path / "m.nrd")
