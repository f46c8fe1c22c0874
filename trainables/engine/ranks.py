"""Trains a pack with DistributedDataParallel, in one process per GPU of this node."""

import os
import tempfile
import threading
from collections.abc import Callable
from multiprocessing import connection, get_context, parent_process
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Event
from pathlib import Path

import torch.distributed

from trainables.engine.counters import Counted
from trainables.engine.pack_runner import PackRunner, failure_of
from trainables.errors import DeviceError
from trainables.protocol import NODE_FOLDER, Assignment, Failure, Report
from trainables.runtime import hardware


class Ranks:
    """Offers what `PackRunner` does. The processes last from pack to pack, so compiled code does too."""

    def __init__(self, world: int, threads: int, gpu: bool) -> None:
        context = get_context("spawn")
        self.stop = context.Event()
        self.folder = tempfile.TemporaryDirectory(prefix="ranks-", dir=os.environ.get(NODE_FOLDER))
        self.pipes, self.processes = [], []
        for rank in range(world):
            ours, theirs = context.Pipe()
            arguments = rank, world, max(1, threads // world), gpu, Path(self.folder.name), theirs, self.stop
            # A daemon could not start a loader's workers.
            process = context.Process(target=_serve, args=arguments, daemon=False)
            process.start()
            theirs.close()
            self.pipes.append(ours)
            self.processes.append(process)

    def advance(self, assignment: Assignment, should_stop: Callable[[], bool]) -> Report | Failure:
        self.stop.clear()
        replies: dict[Connection, Report] = {}
        try:
            for pipe in self.pipes:
                pipe.send(assignment)
            while waiting := [pipe for pipe in self.pipes if pipe not in replies]:
                if should_stop():
                    self.stop.set()
                ready = connection.wait(waiting, timeout=0.5)
                for pipe in (pipe for pipe in waiting if pipe in ready):
                    reply = pipe.recv()
                    if isinstance(reply, Failure):
                        return reply
                    replies[pipe] = reply
        except (EOFError, OSError):
            return Failure("killed", "the process of one of its GPUs died")
        return replies[self.pipes[0]]

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.join()
        self.folder.cleanup()


def _serve(rank: int, world: int, threads: int, gpu: bool, folder: Path, pipe: Connection, stop: Event) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    try:
        claimed = hardware.claim(threads, gpu, rank, world)
    except DeviceError as error:
        pipe.recv()
        pipe.send(failure_of(error))
        return
    store = torch.distributed.FileStore(str(folder / "store"), world)
    backend = "nccl" if claimed.cuda else "gloo"
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=world)
    runner = Counted(PackRunner(claimed)) if rank == 0 else PackRunner(claimed)
    while True:
        pipe.send(runner.advance(pipe.recv(), stop.is_set))


def _end_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)
