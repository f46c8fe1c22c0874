"""The Ray Tune trainable. One Tune trial is one slot, to which the driver hands pack after pack."""

import os
from typing import Any

from ray import tune

from trainables.engine.slot import Slot
from trainables.engine.telemetry import Monitor
from trainables.protocol import Assignment, Place, SlotSetup
from trainables.runtime import node


class SlotTrainable(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        setup: SlotSetup = config["setup"]
        if setup.log_folder:
            with (setup.log_folder / f"slot-{node.name()}-{os.getpid()}.log").open("a") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
        self.place = Place(node.name(), self.trial_id, os.environ.get("SLURM_JOB_ID", ""))
        self.slot = Slot(setup)
        self.monitor = Monitor(self.slot)

    def assign(self, assignment: Assignment | None) -> None:
        self.slot.assign(assignment)

    def step(self) -> dict[str, Any]:
        # Read first, or a slot whose packs are shorter than a step would always look idle.
        before, reply = self.monitor.read(), self.slot.step()
        return {"reply": reply, "place": self.place, "reading": self.monitor.read() if self.slot.assignment else before}

    def cleanup(self) -> None:
        self.monitor.close()
        self.slot.trainer.forker.close()
