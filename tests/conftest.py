import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from orchestrator.tracking.address import QUIET_MLFLOW
from tests.support import images
from tests.support.sweeps import ROOT, SUPPORT, Sweep

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ.update(QUIET_MLFLOW)
sys.path.append(str(SUPPORT))


@pytest.fixture(scope="session", autouse=True)
def surroundings(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    os.environ.update(
        ORCHESTRATOR_CACHE=str(home / "cache"), REFUSED_CALLS=str(home / "refused"), PYTHONPATH=str(SUPPORT / "guard")
    )


@pytest.fixture(autouse=True)
def no_outside_calls(surroundings):
    yield
    refused = Path(os.environ["REFUSED_CALLS"])
    calls = refused.read_text() if refused.exists() else ""
    refused.unlink(missing_ok=True)
    assert not calls


@pytest.fixture(scope="session")
def real_data():
    if "ORCHESTRATOR_TEST_DATA" not in os.environ:
        pytest.skip("needs ORCHESTRATOR_TEST_DATA, a folder of the real data sets")
    return Path(os.environ["ORCHESTRATOR_TEST_DATA"])


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    return images.class_folders(tmp_path_factory.mktemp("data") / "folders")


@pytest.fixture(scope="session")
def small_tasks(folders):
    return images.small_tasks(folders.parent) | {"toy:Toy": {}}


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """The shipped XOR sweep, made smaller, under a name and in a folder that would break careless quoting."""
    home = tmp_path_factory.mktemp("finished")
    sweep = Sweep(home, (ROOT / "search_spaces/xor.yaml").read_text(), "a 'b' $(c) %d?#")
    sweep.arguments = "trials=40", "settings.steps_per_epoch=30", "confirm={top: 3, seeds: 3}"
    sweep.arguments += ("name=</script><script>window.hacked=1</script>",)
    sweep.output = sweep.run(*sweep.arguments)
    return sweep
