"""Every use of a name that Ray does not publish. Call `configure` before anything imports Ray."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

LOOPBACK = "127.0.0.1"
# Ray's minimum. Only small messages pass through it.
OBJECT_STORE_BYTES = 80 * 2**20
#: Unless these ports are chosen for it, a raylet waits for its Python agents to do so, and gives up after 15 s.
AGENT_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port", "runtime_env_agent_port")
# How long a new process may take to import Ray, as from a cold network file system.
_IMPORT_SECONDS = 300

_reservations: list[socket.socket] = []


def configure(temp: Path, ip: str | None, token: Path | None) -> None:
    """`ip` and `token` are None for a cluster that someone else runs, whose settings stand."""
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        RAY_CHDIR_TO_TRIAL_DIR="0",
        # Ray would run the trials at a lower priority than the user gave the sweep.
        RAY_worker_niceness="0",
        # The monitor judges the whole node, other people's jobs included.
        RAY_memory_monitor_refresh_ms="0",
        # Tune's actors never use the workers that Ray starts in advance, one per core.
        RAY_enable_worker_prestart="0",
        RAY_prestart_worker_first_driver="0",
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",
        TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
        TUNE_GLOBAL_CHECKPOINT_S="1e9",
        TUNE_MAX_PENDING_TRIALS_PG="100000",
        TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S="1e9",
    )
    os.environ.setdefault("RAY_worker_register_timeout_seconds", str(_IMPORT_SECONDS))
    os.environ.setdefault("RAY_agent_register_timeout_ms", str(_IMPORT_SECONDS * 1000))
    for name in ("RAY_ADDRESS", "TUNE_RESULT_DIR", "OMP_NUM_THREADS"):
        os.environ.pop(name, None)
    if token is None:
        return
    os.environ.pop("RAY_AUTH_TOKEN", None)
    os.environ.update(
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN_PATH=str(token),
        RAY_TMPDIR=str(temp),
        # Off, Ray stays on loopback and does not look for an outside address.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0" if ip == LOOPBACK else "1",
    )
    from ray._private import services
    from ray._private.node import Node

    # Ray would find this node's address by asking for a route to 8.8.8.8.
    services.get_node_ip_address = lambda *_, **__: ip
    # The API server calls cloud metadata addresses, even with the dashboard and usage statistics off.
    if not hasattr(Node, "start_api_server"):
        raise RuntimeError("this version of Ray cannot be kept from calling outside hosts: see docs/install.md")
    Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]


def _reserve_port() -> int:
    """A port that the system gives to no one else while this process lives, but that a server can bind by number."""
    holder = socket.socket()
    holder.bind(("", 0))
    # Two sockets with this option share a port as long as only one listens. This one never does.
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _reservations.append(holder)
    return holder.getsockname()[1]


def _start_node(address: str | None, ip: str, temp: Path, cpus: int, gpus: float, memory: int) -> Any:
    """What `ray start` does, but with no fixed port, and able to stay on loopback. Without `address`, a head."""
    from ray import _raylet
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    ports: dict[str, Any] = {name: _reserve_port() for name in AGENT_PORTS}

    class NodeWithKnownPorts(Node):
        def start_ray_processes(self) -> None:
            # The raylet takes this one port only from the agent's file.
            name = "dashboard_agent_listen_port"
            _raylet.persist_port(self.get_session_dir_path(), self.node_id, name, ports[name])  # type: ignore[attr-defined]
            super().start_ray_processes()

    parameters = RayParams(
        gcs_address=address,
        gcs_server_port=None if address else _reserve_port(),
        node_ip_address=ip,
        temp_dir=str(temp),
        num_cpus=cpus,
        num_gpus=int(gpus),
        memory=memory,
        object_store_memory=OBJECT_STORE_BYTES,
        # Naming TPUs keeps Ray from looking for them, which on a TPU host asks Google's metadata server.
        resources={"TPU": 0},
        include_dashboard=False,
        # Nothing autoscales, and trainers write logs of their own.
        no_monitor=True,
        include_log_monitor=False,  # type: ignore[arg-type]
        **ports,
    )
    return NodeWithKnownPorts(parameters, head=address is None, shutdown_at_exit=False, spawn_reaper=True)


def start_head(ip: str, temp: Path, cpus: int, gpus: float, memory: int) -> Any:
    """Start a cluster, with this process as its driver."""
    import ray

    node = _start_node(None, ip, temp, cpus, gpus, memory)
    ray.init(address=node.gcs_address, log_to_driver=False, _node_ip_address=ip, _temp_dir=str(temp))
    return node


def start_worker(address: str, ip: str, temp: Path, cpus: int, gpus: float, memory: int) -> Any:
    return _start_node(address, ip, temp, cpus, gpus, memory)


def dead_service(node: Any) -> str | None:
    return next((name for name, _ in node.dead_processes() if name in ("gcs_server", "raylet")), None)


def _raylets(node: Any) -> list[Any]:
    """The node's raylet, or nothing once it has died."""
    return [process for name, process in node.live_processes() if name == "raylet"]


def worker_births(node: Any) -> dict[int, float]:
    """When each process that Ray has spawned for an actor began, by pid. Its own agents have no job id."""
    births = {}
    for raylet in _raylets(node):
        with suppress(psutil.Error):
            for child in psutil.Process(raylet.pid).children():
                with suppress(psutil.Error):
                    if "RAY_JOB_ID" in child.environ():
                        births[child.pid] = child.create_time()
    return births


def actor_of(trial: Any) -> Any:
    """The handle of a running Tune trial's actor."""
    return trial.temporary_state.ray_actor


def kill_services(node: Any) -> None:
    """End a node's processes and their children at once. Nothing of value lives in them."""
    doomed = []
    for _, process in node.live_processes():
        try:
            parent = psutil.Process(process.pid)
            doomed += [parent, *parent.children(recursive=True)]
        except psutil.NoSuchProcess:
            continue
    for process in doomed:
        try:
            process.kill()
        except psutil.NoSuchProcess:
            continue


def stop_worker(node: Any) -> None:
    """A raylet that is asked to stop tells the head, which otherwise takes many seconds to notice."""
    for raylet in _raylets(node):
        raylet.terminate()
        psutil.wait_procs([psutil.Process(raylet.pid)], timeout=2)
    kill_services(node)
