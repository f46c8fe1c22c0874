import os
import re
import subprocess
import sys

import pytest

from tests.support.slots import script
from tests.support.sweeps import ROOT, SUPPORT, Sweep, free_port


def test_private_ray_names_stay_in_one_module():
    using = [
        path.name
        for package in ("orchestrator", "trainables")
        for path in (ROOT / package).rglob("*.py")
        if re.search(r"\bray\._|temporary_state|\b_node_ip", path.read_text())
    ]
    assert using == ["ray_private.py"]


def test_the_private_names_still_exist_and_mean_the_same():
    program = """
import inspect
from ray._private import parameter, ray_constants, worker
from ray._private.node import Node
from ray.tune.experiment.trial import _TemporaryTrialState
from orchestrator.ray_cluster.ray_private import AGENT_PORTS

assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes)
assert Node.dead_processes and Node.live_processes and Node.gcs_address
assert {"gcs_address", "temp_dir", *AGENT_PORTS} <= set(inspect.signature(parameter.RayParams).parameters)
assert all(f'"{name}"' in inspect.getsource(worker.init) for name in ("_node_ip_address", "_temp_dir"))
assert not ray_constants.ENABLE_RAY_CLUSTER
assert _TemporaryTrialState().ray_actor is None
"""
    environment = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_attaching_to_a_cluster_that_outlives_the_sweep(tmp_path):
    program = """
import pathlib, sys, tempfile
from orchestrator.ray_cluster import ray_private
with tempfile.TemporaryDirectory(dir="/tmp") as temp:
    ray_private.configure(pathlib.Path(temp), ray_private.LOOPBACK, pathlib.Path(sys.argv[1]))
    node = ray_private.start_head(ray_private.LOOPBACK, pathlib.Path(temp), 1, 0, 2**30)
    print(node.gcs_address, flush=True)
    sys.stdin.read()
    assert not ray_private.dead_service(node)
"""
    (token := tmp_path / "token").write_text("a" * 64)
    theirs = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(token), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    sweep = Sweep(tmp_path, script(tmp_path, "print('loss=1')") | {"space": {"x": [1, 2]}})
    assert "nothing answers" in sweep.run(f"ray_address=127.0.0.1:{free_port()}", code=2).stderr
    with subprocess.Popen(
        [sys.executable, "-c", program, token], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as cluster:
        address = f"ray_address={cluster.stdout.readline().strip()}"
        assert "lower resources" in sweep.run(address, "resources.gpus=1", env=theirs, code=1).stderr
        sweep.run(address, env=theirs)
    assert cluster.returncode == 0
    sweep.check_whole(2)


SLOW_IMPORT = """
import os, time

class SlowRay:
    def find_spec(self, name, path=None, target=None):
        if name == "ray" and os.environ.get("SLOW_PROGRAMS", "") in sys.argv[0]:
            time.sleep(float(os.environ.get("RAY_IMPORT_SECONDS", 0)))

sys.meta_path.insert(0, SlowRay())
"""

TWO_NODES = """
import os, pathlib, sys, tempfile
import psutil
from orchestrator.ray_cluster import ray_private

with tempfile.TemporaryDirectory(dir="/tmp") as name:
    temp, ip = pathlib.Path(name), ray_private.LOOPBACK
    (temp / "token").write_text("a" * 64)
    ray_private.configure(temp, ip, temp / "token")
    import ray

    # From here on, the processes that Ray starts are slow.
    os.environ["RAY_IMPORT_SECONDS"] = sys.argv[1]
    head = ray_private.start_head(ip, temp, 1, 0, 2**30)
    worker = ray_private.start_worker(head.gcs_address, ip, temp, 1, 0, 2**30)

    @ray.remote(num_cpus=1)
    class Probe:
        def where(self):
            return ray.get_runtime_context().get_node_id(), os.environ.get("MARK")

    # A runtime environment is served by an agent, at the port that was reserved for it.
    probes = [Probe.remote(), Probe.options(runtime_env={"env_vars": {"MARK": "set"}}).remote()]
    nodes, marks = zip(*ray.get([probe.where.remote() for probe in probes], timeout=280))
    assert set(nodes) == {head.node_id, worker.node_id} and marks == (None, "set")
    assert not ray_private.dead_service(head) and not ray_private.dead_service(worker)
    started = psutil.Process().children(recursive=True)
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in started)
    ray.shutdown()
    ray_private.stop_worker(worker)
    ray_private.kill_services(head)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "programs"), [(17, "agent"), (65, ".py")])
def test_nodes_start_and_work_when_importing_ray_is_slow(seconds, programs, tmp_path):
    """Ray's own limits are 15 s for an agent's port, 30 s for its answer, and 60 s for a worker process."""
    (tmp_path / "sitecustomize.py").write_text((SUPPORT / "guard/sitecustomize.py").read_text() + SLOW_IMPORT)
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "SLOW_PROGRAMS": programs}
    command = [sys.executable, "-c", TWO_NODES, str(seconds)]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
