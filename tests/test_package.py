"""The product as it is installed, and the tree as a whole."""

import ast
import graphlib
import json
import re
import shutil
import site
import subprocess
import sys
import venv

import pytest

from tests.support.sweeps import ROOT, need


def install(source, home):
    """A new environment with this one's libraries, but not its copy of the product."""
    venv.create(home / "env")
    (packages,) = (home / "env").glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", packages, source], check=True)

    def python(*arguments):
        done = subprocess.run([home / "env/bin/python", *arguments], cwd=home, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert python("-c", "import orchestrator; print(orchestrator.__file__)").startswith(str(packages))
    return python


@pytest.mark.slow
def test_from_a_wheel_a_shipped_spec_is_listed_copied_and_run(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    python = install(next(tmp_path.glob("*.whl")), tmp_path)
    assert "paper/figure3" in python("-m", "orchestrator", "specs")
    (tmp_path / "mine.yaml").write_text(python("-m", "orchestrator", "specs", "xor"))
    python("-m", "orchestrator.sweep", "mine.yaml", "trials=8", "confirm=none")
    assert json.loads(python("-m", "orchestrator", "status", "sweeps/mine", "--json"))["state"] == "finished"


def test_from_a_git_url_the_documented_example_runs_through_the_api(tmp_path):
    need((ROOT / ".git").exists() and shutil.which("git"), "a git checkout")
    python = install(f"git+{ROOT.as_uri()}", tmp_path)
    shutil.copytree(ROOT / "docs/example", tmp_path / "mine")
    program = """
import mlflow, numpy
from orchestrator import api
found = api.run("mine/moons.yaml", {"trials": 4, "settings.epochs": 5})
assert found.trials.num_rows == 4 and found.best["test"]["test/accuracy"]["mean"] > 0.8, found.best
assert "balance/ratio" in found.metrics["name"].to_pylist()
assert mlflow.pyfunc.load_model(found.best["model"]).predict(numpy.zeros((3, 2))).shape[0] == 3
"""
    python("-c", program)


def test_the_docs_show_the_example_as_it_is_and_their_links_lead_somewhere():
    example = (ROOT / "docs/example/moons.py").read_text()
    assert example in (ROOT / "docs/your-model.md").read_text()
    assert len(example.splitlines()) < 40
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/*.md")):
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)


ORDER = [
    "cli",
    "programs",
    "lifecycle",
    "outputs",
    "tracking",
    "slurm",
    "ray_cluster",
    "search",
    "store",
    "spec",
    "system",
]


def test_packages_import_downwards_only_and_the_orchestrator_names_no_penalty():
    assert {path.parent.name for path in ROOT.glob("orchestrator/*/__init__.py")} == set(ORDER)
    assert {path.stem for path in ROOT.glob("orchestrator/*.py")} == {"__init__", "__main__", "api", "errors", "sweep"}
    for path in ROOT.glob("orchestrator/*/**/*.py"):
        text, above = path.read_text(), ORDER[: ORDER.index(path.relative_to(ROOT).parts[1])]
        assert not re.search(rf"(from|import) orchestrator\.({'|'.join([*above, 'api', 'sweep'])})\b", text), path
        assert not re.search(r"(?i)penalt|lambda[12]|λ[₁₂s]|trainables\.regularization", text), path
    for path in ROOT.glob("trainables/**/*.py"):
        assert not re.search(r"(from|import) orchestrator", path.read_text()), path


def test_no_imports_form_a_cycle():
    graph = {}
    for path in (*ROOT.glob("orchestrator/**/*.py"), *ROOT.glob("trainables/**/*.py")):
        run = re.sub(r"if TYPE_CHECKING:\n(    .*\n)+", "", path.read_text())
        imports = [node for node in ast.walk(ast.parse(run)) if isinstance(node, ast.ImportFrom)]
        names = {
            name for node in imports for alias in node.names for name in (node.module, f"{node.module}.{alias.name}")
        }
        graph[".".join(path.relative_to(ROOT).with_suffix("").parts)] = names
    assert len(graph) > 50
    graphlib.TopologicalSorter(graph).prepare()
