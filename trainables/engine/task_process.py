"""The process that trains a task's packs, one after another, until one fails. Its input is a socket to its slot."""

import os
import signal
import sys
from multiprocessing.connection import Connection

from trainables.engine.counters import Counted
from trainables.engine.lease import Lease
from trainables.engine.pack_runner import PackRunner, failure_of
from trainables.engine.ranks import Ranks
from trainables.errors import DeviceError
from trainables.protocol import Failure, SlotSetup
from trainables.runtime import hardware
from trainables.runtime.startup import collect_seldom


def main() -> None:
    collect_seldom()
    # The slot's lease says when to stop, and that leaves time for a checkpoint.
    signal.signal(signal.SIGTERM, lambda *_: None)
    slot = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    setup: SlotSetup = slot.recv()
    # As when the spec was checked, a task may import helpers from the current folder.
    sys.path.append(setup.workdir)
    lease = Lease(setup.lease_file)
    try:
        runner = (
            Ranks(int(setup.gpus), setup.cpus, gpu=True)
            if setup.gpus > 1
            else Counted(PackRunner(hardware.claim(setup.cpus, setup.gpus > 0)))
        )
    except DeviceError as error:
        slot.send(failure_of(error))
        return
    while True:
        reply = runner.advance(slot.recv(), lease.should_stop)
        if isinstance(reply, Failure):
            print(reply.traceback or reply.message, file=sys.stderr)
        slot.send(reply)


if __name__ == "__main__":
    main()
