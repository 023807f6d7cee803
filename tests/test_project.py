import re
from pathlib import Path

import pytest

import nrd_pyro
from nrd_pyro.core.isolation import own_store, seeded

ROOT = Path(__file__).resolve().parents[1]
FAMILIES = ["tabular", "modules", "causes"]
SHARED = ["core", "search", "likelihoods", "tables", "predict"]
ORDER = [*SHARED, *FAMILIES, "explain", "report", "experiments", "storage", "estimators", "cli"]
APART = {"search": {"core"}, "likelihoods": {"core"}, "tables": set()}
APART |= dict.fromkeys(FAMILIES, set(SHARED))


def imported_by(folder):
    paths = (ROOT / "nrd_pyro" / folder).rglob("*.py")
    text = "".join(path.read_text("utf-8") for path in paths)
    return set(re.findall(r"(?:from|import) nrd_pyro(?:\.| import )(\w+)", text)) - {folder}


@pytest.mark.parametrize("folder", ["core", "search"])
def test_the_core_and_the_search_import_no_network(folder):
    assert imported_by(folder) <= {"core"}


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_imports_only_those_before_it(folder):
    allowed = APART.get(folder, set(ORDER[: ORDER.index(folder)]))
    assert imported_by(folder) & set(ORDER) <= allowed


def test_every_public_name_loads():
    assert all(getattr(nrd_pyro, name).__name__.endswith(name) for name in nrd_pyro.__all__)


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    page.stem: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES
}


@pytest.mark.parametrize("page", [name for name, blocks in BLOCKS.items() if blocks])
def test_the_manuals_python_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": page}
    with own_store(), seeded(0):
        for block in BLOCKS[page]:
            exec(block, scope)
    printed = capsys.readouterr().out
    assert printed and "nan" not in printed.lower().split()


@pytest.mark.notebook
@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_notebook_runs_and_draws(path, tmp_path, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    # Notebooks run side by side, and torch's threads crawl when they must share their cores.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    notebook = NotebookClient(nbformat.read(path, 4), timeout=900).execute(cwd=str(tmp_path))
    assert any(
        "image/png" in out.get("data", {})
        for cell in notebook.cells
        for out in cell.get("outputs", [])
    )
