"""Train one trial in this process, where a debugger or a profiler can see it."""

import os
import runpy
import select
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from trainables.engine.invocation import invocation, program_of
from trainables.protocol import Assignment, Failure, Outcome, SlotSetup
from trainables.scripts.curve import Curve, Misreport
from trainables.scripts.listener import Listener
from trainables.scripts.output import Output


class TrialFailed(Exception):
    """It failed in a way that leaves no traceback in this process."""


def train(setup: SlotSetup, assignment: Assignment) -> Iterator[Outcome]:
    """The trial's own exceptions pass through, with their frames, for a post-mortem."""
    if setup.kind != "task":
        yield _run_code(setup, assignment)
    elif setup.gpus > 1:
        yield from _train_on_ranks(setup, assignment)
    else:
        from trainables.engine.pack import PackLoop
        from trainables.runtime import hardware

        sys.path.append(setup.workdir)
        loop, done = PackLoop(assignment, hardware.claim(setup.cpus, setup.gpus > 0)), False
        while not done:
            done = (report := loop.advance()).done
            yield from report.outcomes.values()


def _train_on_ranks(setup: SlotSetup, assignment: Assignment) -> Iterator[Outcome]:
    from trainables.engine.ranks import Ranks

    ranks, done = Ranks(int(setup.gpus), setup.cpus, gpu=True), False
    try:
        while not done:
            if isinstance(report := ranks.advance(assignment, lambda: False), Failure):
                raise TrialFailed(report.traceback or report.message)
            done = report.done
            yield from report.outcomes.values()
    finally:
        ranks.close()


def _run_code(setup: SlotSetup, assignment: Assignment) -> Outcome:
    (member,), folder, program = assignment.members, assignment.trial_folder, program_of(setup)
    assert folder
    folder.mkdir(parents=True)
    os.environ.update(SWEEP_TRIAL_DIR=str(folder), PATH=program.search_path, PYTHONUNBUFFERED="1")
    how, argv, path = invocation(setup, program, member, folder)
    curve = Curve(setup.objective, folder.with_suffix(".jsonl"), may_resume=False)
    try:
        with _listening(curve, program.reports_explicitly):
            if how == "program":
                code: object = subprocess.run(argv).returncode
            elif program.python != [sys.executable]:
                code = _run_elsewhere([*program.python, *["-m"] * (how == "module"), *argv], path)
            else:
                code = _run_here(argv, path, as_module=how == "module")
        if code:
            raise TrialFailed(f"it exited with code {code}" if isinstance(code, int) else f"it exited: {code}")
        if curve.diverged:
            return Outcome(curve.epochs, diverged=True)
        curve.finish(member.settings.get("epochs"))
    except Misreport as error:
        raise TrialFailed(str(error)) from error
    return Outcome(curve.epochs, curve.score(len(curve.epochs)), complete=True)


def _run_elsewhere(command: list[str], path: str | None) -> int:
    paths = os.pathsep.join(filter(None, [path, os.environ.get("PYTHONPATH")]))
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}).returncode


def _run_here(argv: list[str], path: str | None, as_module: bool) -> object:
    sys.argv = argv
    sys.path[:0] = [path] if path else []
    try:
        if as_module:
            runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(argv[0], run_name="__main__")
    except SystemExit as request:
        return request.code
    return 0


@contextmanager
def _listening(curve: Curve, explicit: bool) -> Iterator[None]:
    """Read this process's output as a slot reads a trial's, while it still reaches the terminal."""
    _flush()
    screens = [os.fdopen(os.dup(descriptor), "wb") for descriptor in (1, 2)]
    output, over = Output(None, screens), threading.Event()
    listener, errors = Listener(output, curve, explicit), list[Misreport]()

    def read(final: bool) -> None:
        try:
            listener.read(final)
        except Misreport as error:
            errors.append(error)

    def keep_reading() -> None:
        while not over.is_set():
            select.select(output.sockets, [], [], 0.05)
            read(final=False)

    for descriptor, theirs in zip((1, 2), output.theirs, strict=True):
        os.dup2(theirs.fileno(), descriptor)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    (thread := threading.Thread(target=keep_reading, daemon=True)).start()
    try:
        yield
    finally:
        _flush()
        over.set()
        thread.join()
        for descriptor, screen in zip((1, 2), screens, strict=True):
            os.dup2(screen.fileno(), descriptor)
        read(final=True)
        output.close()
    if errors:
        raise errors[0]


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
