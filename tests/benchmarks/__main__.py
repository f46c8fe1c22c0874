"""Times the product beside its peers. Run nothing else on the machine meanwhile."""

import argparse
import importlib
import os
import re
import tempfile
from pathlib import Path

from orchestrator.tracking.address import QUIET_MLFLOW
from tests.support.sweeps import ROOT

BENCHMARKS = {
    "overhead": "overhead:against_stock_stacks",
    "hydra": "overhead:against_hydra",
    "tasks": "own_code:tasks",
    "functions": "own_code:functions",
    "scripts": "own_code:scripts",
    "scale": "overhead:scale",
    "omniglot": "training:omniglot",
    "resnet": "training:resnet",
    "loader": "loading:loader",
    "million": "loading:million",
    "frozen": "images:frozen",
    "stored": "images:stored_size",
    "report": "report:large",
    "slurm": "slurm:latency",
    "estimate": "running:estimate",
    "telemetry": "running:telemetry",
    "status": "running:status",
}
# These count epochs, and so need no quiet machine. With the peers they take days, so they run only when named.
SEARCH = {name: f"search:{name}" for name in ("regret", "xor", "winners_cut", "imagenet", "race", "widening", "cost")}

parser = argparse.ArgumentParser(prog="./run benchmark", description=__doc__)
parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(BENCHMARKS)}. Also: {', '.join(SEARCH)}")
parser.add_argument("--data", type=Path, default=os.environ.get("ORCHESTRATOR_TEST_DATA"), help="the real data sets")
parser.add_argument("--curves", type=Path, default=ROOT / "sweeps/curves", help="where recorded curves are kept")
parser.add_argument("--seeds", type=int, default=2, help="search seeds for each task of LCBench and TaskSet")
parser.add_argument("--peers", nargs="*", default=[], help="the peers that `regret` runs, such as 'TPE, ASHA'")
parser.add_argument("--write", action="store_true", help="put the tables into docs/speed.md and docs/search.md")
arguments = parser.parse_args()
os.environ.update(QUIET_MLFLOW)

for name in arguments.names or BENCHMARKS:
    module, function = (BENCHMARKS | SEARCH)[name].split(":")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        os.environ["ORCHESTRATOR_CACHE"] = f"{scratch}/cache"
        lines = []
        for row in getattr(importlib.import_module(f"tests.benchmarks.{module}"), function)(Path(scratch), arguments):
            new = [f"| {' | '.join(map(str, row))} |", *([] if lines else [f"|{'---|' * len(row)}"])]
            print(*new, sep="\n", flush=True)
            lines += new
    print()
    if arguments.write:
        page, table = ROOT / ("docs/search.md" if name in SEARCH else "docs/speed.md"), "\n".join(lines)
        section = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
        page.write_text(section.sub(rf"\1{table}\n\2", page.read_text()))
