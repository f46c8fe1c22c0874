"""What is measured of a network after each epoch, and on the test split."""

import torch
from torch import Tensor

from trainables.engine.learner import Learner
from trainables.engine.loaded import LoadedTask
from trainables.engine.metrics import named
from trainables.errors import TaskError
from trainables.models.network import Network
from trainables.regularization import balance
from trainables.regularization.penalty import Penalty
from trainables.task import Split, criterion_of


class Evaluation:
    def __init__(self, loaded: LoadedTask, objective: str | None) -> None:
        self.loaded, self.task, self.objective = loaded, loaded.task, objective
        self.criterion = criterion_of(self.task)

    def of_epoch(self, network: Network, penalty: Penalty) -> dict[str, Tensor]:
        terms = balance.measure(network, penalty, self.criterion, self.loaded.probe)
        found = {name: self.task.hardware.mean(value) for name, value in terms.items()}
        found |= self._evaluate(network, "validation")
        found |= named(self.task.diagnose(network, penalty), "diagnose", "theory")
        network.train()
        return found

    def of_test(self, network: Network, penalty: Penalty) -> dict[str, Tensor]:
        return self._evaluate(network, "test")

    def _evaluate(self, network: Network, split: Split) -> dict[str, Tensor]:
        if self.task.hardware.world > 1:
            # The checkpoint holds the first process's running statistics, so those are the ones scored.
            for buffer in network.buffers():
                torch.distributed.broadcast(buffer, 0)
        given = self.task.evaluate(network.eval(), split)
        metrics = named(given, "evaluate", split)
        if self.objective and self.objective not in given:
            raise TaskError(
                f"evaluate() gave {', '.join(map(str, given)) or 'nothing'}, without the objective {self.objective!r}: "
                "name one of them with `objective`, and give its direction"
            )
        return metrics

    def pictures(self, learner: Learner) -> list[list[str]]:
        """Each member's `Task.picture` as a string of 0 and 1 per row; or none, if the task draws none."""
        found: list[list[str]] = []

        def draw(network: Network, penalty: Penalty) -> dict[str, Tensor]:
            if (picture := self.task.picture(network.eval())) is not None:
                found.append(["".join("01"[cell] for cell in line) for line in picture.tolist()])
            return {}

        learner.each(draw)
        return found
