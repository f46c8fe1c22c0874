"""A rehearsal's process. Run as a module, it takes the descriptor of its socket."""

import os
import sys
from multiprocessing.connection import Connection
from typing import NoReturn


def serve(descriptor: int) -> NoReturn:
    try:
        # It is a guest on a login node: one core, no GPU, and not a word of the task's on the console.
        os.setsid()
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        for stream in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        caller = Connection(descriptor)
        request, sys.path[:] = caller.recv()

        from trainables.engine.rehearsal import rehearse
        from trainables.runtime import hardware, ownership

        hardware.claim(1, gpu=False)
        ownership.forget(ownership.own_modules())
        for found in rehearse(request):
            caller.send(found)
    finally:
        os._exit(0)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
