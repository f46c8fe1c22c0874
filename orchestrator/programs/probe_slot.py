"""One slot of a probe: `python -m orchestrator.programs.probe_slot DIR NUMBER GPUS MEMORY`."""

import os
import subprocess
import sys
import time
from pathlib import Path

from orchestrator.lifecycle import probe as probes
from orchestrator.lifecycle.probe import Finding, Findings, Request
from orchestrator.search.assignments import slot_setup
from orchestrator.store.folder import Folder
from orchestrator.system import processes
from trainables.engine.probe import OUT_OF_TIME, Diverged, Probe, Stopped, TooLarge
from trainables.engine.slot import Slot
from trainables.engine.stopwatch import Stopwatch, Timing
from trainables.protocol import Assignment, Member
from trainables.runtime import node
from trainables.runtime.files import write_text

# No further point is begun after this share of the probe's time.
_LAST_START = 0.4


def _import_seconds() -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, "-P", "-c", "import ray.tune"], check=True)
    return time.monotonic() - started


class SlotProbe:
    def __init__(self, folder: Folder, number: int, memory: int) -> None:
        self.folder, self.number, self.memory = folder, number, memory
        self.request = Request.model_validate_json(probes.request_path(folder).read_bytes())
        self.plan = self.request.plan
        self.setup = slot_setup(self.plan, folder, None)

    def run(self) -> Findings:
        found = Findings(node=node.name(), imports=_import_seconds(), ready=0, memory_limit=self.memory)
        started, slot = time.monotonic(), Slot(self.setup)
        # Its GPU admits one process, and another slot has it.
        if not slot.usable:
            return found
        try:
            watch = Stopwatch(Probe(slot, self.memory, started + self.request.seconds))
        except Stopped as error:
            found.points.append(Finding(params={}, typical=True, problem=str(error)))
            return found
        found.ready = time.monotonic() - started
        for params, typical in probes.points(self.plan):
            if time.monotonic() - started < _LAST_START * self.request.seconds:
                found.points.append(finding := Finding(params=params, typical=typical))
                self._try(watch, finding)
            elif not typical:
                # A smaller sample still gives an estimate, but nobody may take this one to fit.
                found.points.append(Finding(params=params, typical=False, problem=OUT_OF_TIME))
        return found

    def _try(self, watch: Stopwatch, finding: Finding) -> None:
        """A pack that is too large is halved, as the sweep would halve it."""
        size = self.request.pack
        while size:
            try:
                finding.timings.append(self._measure(watch, finding, size))
                size = int(size > 1 and finding.typical)
            except Diverged:
                return
            except Stopped as error:
                size = size // 2 if isinstance(error, TooLarge) else 0
                if not size:
                    finding.problem, finding.too_large = str(error), isinstance(error, TooLarge)

    def _measure(self, watch: Stopwatch, finding: Finding, size: int) -> Timing:
        plan, name = self.plan, f"probe-{self.number}"
        assignment = Assignment(
            task=plan.spec.trainable,
            members=[Member(f"{name}-{member}", plan.settings(finding.params)) for member in range(size)],
            until=plan.epochs(finding.params) or sys.maxsize,
            checkpoint_stem=self.folder.checkpoints / name,
            checkpoint_seconds=plan.spec.checkpoint_every * 60,
            import_path=self.setup.import_path,
            objective=plan.objective,
            trial_folder=self.folder.trial_folders / name,
        )
        return watch.measure(assignment, finding.typical)


if __name__ == "__main__":
    processes.exit_with_parent()
    scratch, index = Folder.open(Path(sys.argv[1])), int(sys.argv[2])
    os.environ["CUDA_VISIBLE_DEVICES"] = sys.argv[3]
    write_text(
        probes.findings_path(scratch, index), SlotProbe(scratch, index, int(sys.argv[4])).run().model_dump_json()
    )
    os._exit(0)
