"""Child processes that never outlive their parent, and the signals that ask for a stop."""

import getpass
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from trainables.runtime.startup import collect_seldom

WARNING = signal.SIGUSR2
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, WARNING)
# NumPy would start a thread for every core of the node, whatever the job was given.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


def user_name() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:
        return f"uid{os.getuid()}"


def log_to_stderr() -> None:
    """For the programs, whose errors go to a file under logs/."""
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    logging.getLogger("orchestrator").setLevel(logging.INFO)


def spawn(module: str, *arguments: object, **options: Any) -> subprocess.Popen[str]:
    """Start one of our modules. It learns of this process's end, however sudden, by its input closing."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    # Without this, libraries fail for a user who has no passwd entry, as in many containers.
    options["env"] = ONE_THREAD | {"USER": user_name()} | dict(os.environ)
    # Held back until the child ignores them, or an early Ctrl-C would interrupt its imports.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        return subprocess.Popen(command, stdin=subprocess.PIPE, text=True, **options)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def ask_to_finish(child: subprocess.Popen[str]) -> None:
    assert child.stdin
    try:
        os.write(child.stdin.fileno(), b"\n")
    except BrokenPipeError:
        child.wait()


def exit_with_parent(on_exit: Callable[[], None] = lambda: None) -> threading.Event:
    """In a spawned child: end with the parent, and take requests to finish from it alone."""
    collect_seldom()
    finish = threading.Event()
    # Ray's processes inherit the descriptor and the ignored warning, which would otherwise kill them.
    line = os.dup(0)
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    ignore_stop_signals()

    def listen() -> None:
        while os.read(line, 1):
            finish.set()
        try:
            on_exit()
        finally:
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    return finish


def ignore_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, (lambda *_: None) if number == signal.SIGTERM else signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


class Signals:
    """The stop signals that have arrived."""

    def __init__(self) -> None:
        self.received: list[int] = []

    def __bool__(self) -> bool:
        return bool(self.received)

    @property
    def impatient(self) -> bool:
        """A second Ctrl-C does not wait for checkpoints."""
        return self.received.count(signal.SIGINT) > 1

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))


@contextmanager
def catching_signals() -> Iterator[Signals]:
    signals = Signals()
    main = threading.current_thread() is threading.main_thread()
    # nohup has asked for a hang-up to be ignored.
    wanted = [one for one in STOP_SIGNALS if main and (one, signal.getsignal(one)) != (signal.SIGHUP, signal.SIG_IGN)]
    before = {one: signal.signal(one, lambda number, _: signals.received.append(number)) for one in wanted}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def spawn_driver() -> subprocess.Popen[str]:
    """It loads its libraries, and then does nothing until it is given a folder. So it can start while a spec is checked."""
    return spawn("orchestrator.programs.driver", os.getpid(), stdout=subprocess.PIPE)
