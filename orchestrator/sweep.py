"""Start, resume or extend a sweep."""

import argparse
import os
from pathlib import Path

from orchestrator.cli import exits


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m orchestrator.sweep", description=__doc__)
    parser.add_argument("spec", type=Path, metavar="SPEC.yaml")
    parser.add_argument("overrides", nargs="*", metavar="dotted.key=value", help="replaces a value of the spec")
    parser.add_argument("--dir", type=Path, help="the sweep's folder (default: sweeps/<spec name>)")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--dry-run", action="store_true", help="check everything, and show what would run")
    instead.add_argument("--estimate", action="store_true", help="train briefly, and show what the sweep would cost")
    instead.add_argument(
        "--one", action="store_true", help="train one trial in this process, with no Ray and no folder"
    )
    parser.add_argument(
        "--json", action="store_true", help="with --dry-run: the resolved spec; with --estimate: its figures"
    )
    parser.add_argument("--local", action="store_true", help="ignore the slurm section")
    parser.add_argument("--wait", action="store_true", help="follow a submitted sweep to its end")
    parser.add_argument("--keep-results", action="store_true", help="continue although your code has changed")
    arguments = parser.parse_intermixed_args()
    if arguments.json and not (arguments.dry_run or arguments.estimate):
        parser.error("--json goes with --dry-run or --estimate")
    if arguments.one:
        from orchestrator.cli import one

        # An ordinary exit, which a profiler or the trial's own exit handlers need.
        raise SystemExit(one.run(arguments.spec, arguments.overrides))

    from orchestrator.system import processes

    if arguments.estimate:
        # It runs the planner here, whose small matrices take longer on more threads.
        os.environ.update(processes.ONE_THREAD)

    # It loads its libraries while the spec is checked, and ends with this process if it is not needed.
    standby = None if arguments.dry_run or arguments.estimate else processes.spawn_driver()

    from orchestrator.cli import follow, preview
    from orchestrator.lifecycle import launch

    plan, reader = launch.prepare(
        arguments.spec, arguments.overrides, arguments.dir, arguments.local, arguments.keep_results
    )
    if arguments.estimate:
        from orchestrator.cli import estimate

        return estimate.run(plan, reader.folder, arguments.json)
    if not arguments.dry_run:
        return follow.run(plan, reader, arguments.wait, standby=standby)
    print(preview.as_json(plan) if arguments.json else preview.as_text(plan, reader.folder))
    return 0


if __name__ == "__main__":
    exits.run(main)
