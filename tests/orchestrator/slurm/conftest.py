import os
import shutil

import pytest

from tests.support.slurm import private_slurm
from tests.support.sweeps import need


@pytest.fixture(scope="session")
def cluster():
    need(shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"), "slurmctld, slurmd and munge")
    need("ORCHESTRATOR_SEALED" in os.environ, "root, for the network that deploy/sealed makes")
    with private_slurm() as started:
        yield started


@pytest.fixture
def slurm(cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", cluster.conf)
    yield cluster
    cluster.clear()
