"""Look at, steer and prepare for sweeps. `python -m orchestrator.sweep` starts one."""

import argparse
import importlib
from pathlib import Path

from orchestrator.cli import exits

_TRIAL = "such as 3, trial-0003 or confirm-0001"


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="python -m orchestrator", description=__doc__)
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, on_sweep: bool = True) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        if on_sweep:
            command.add_argument("dir", type=Path, metavar="DIR", help="the sweep's folder")
        return command

    add("status", "show the trials, the leaders, the slots, failures and jobs").add_argument(
        "--json", action="store_true"
    )
    add("best", "show the winner and the verdict").add_argument("--json", action="store_true")
    show = add("show", "show a trial's settings, curve, node, failures and weights")
    show.add_argument("trial", metavar="TRIAL", help=_TRIAL)
    show.add_argument("--json", action="store_true")
    logs = add("logs", "show a trial's output; or the end of each log, and failed trials' tracebacks")
    logs.add_argument("--lines", type=int, help="default: all of a trial's, and 30 of each other log")
    cancel = add("cancel", "end a trial; or stop the sweep and its jobs, until the sweep command continues it")
    retry = add("retry", "run the failed trials again, or one that failed or was cancelled")
    for command in (logs, cancel, retry):
        command.add_argument("trial", nargs="?", metavar="TRIAL", help=_TRIAL)
    retry.add_argument("--wait", action="store_true", help="follow a submitted sweep to its end")
    retry.add_argument("--local", action="store_true", help="ignore the slurm section")
    add("report", "write DIR/report.html from what is known now")
    export = add("export", "print the table for a paper: configurations, means, intervals and seeds")
    export.add_argument("--format", choices=["csv", "markdown", "latex"], default="markdown")
    ui = add("ui", "open MLflow on the runs of one or more sweeps", on_sweep=False)
    ui.add_argument("dirs", type=Path, nargs="+", metavar="DIR", help="a sweep's folder")
    ui.add_argument("--port", type=int, default=0, help="default: any free one")
    ui.add_argument("--no-browser", action="store_true")
    classify = add("classify", "label images with the winner, given one or a few examples of each new class")
    classify.add_argument("images", type=Path, nargs="+", metavar="IMAGE", help="an image, or a folder of them")
    classify.add_argument(
        "--examples", type=Path, required=True, metavar="FOLDER", help="holds a folder, or one image, for each class"
    )
    classify.add_argument("--json", action="store_true", help="also give the distance to each class")
    prepare = add("prepare", "convert a data set into the form that trials read", on_sweep=False)
    prepare.add_argument("kind", choices=["omniglot", "imagenet", "mnist", "cifar10", "folder"])
    prepare.add_argument("source", type=Path, metavar="SOURCE")
    prepare.add_argument("out", type=Path, metavar="OUT")
    prepare.add_argument(
        "--size", type=int, help="imagenet, folder: longest stored shorter side; 0 keeps the originals"
    )
    add("specs", "list the shipped specs, or print one", on_sweep=False).add_argument("name", nargs="?")
    add("schema", "print the spec's JSON Schema", on_sweep=False)
    return root


def main() -> int | None:
    arguments = parser().parse_args()
    module = "results" if arguments.command in ("best", "report", "export", "ui") else "commands"
    return getattr(importlib.import_module(f"orchestrator.cli.{module}"), arguments.command)(arguments)


if __name__ == "__main__":
    exits.run(main)
