"""Decide which of a run's lines count, and add them to its curve."""

from trainables.scripts import lines
from trainables.scripts.curve import Curve
from trainables.scripts.output import Output


class Listener:
    def __init__(self, output: Output, curve: Curve, explicit: bool) -> None:
        """`explicit`: printed lines are ignored, since the code reports in a surer way."""
        self.output, self.curve, self.explicit = output, curve, explicit
        self.previous = ""

    def read(self, final: bool) -> None:
        objective = self.curve.objective
        for pid, raw in self.output.lines(final):
            previous, self.previous = self.previous, raw
            if lines.is_source(raw, previous):
                continue
            line = lines.read(raw, (objective.metric, *filter(None, [objective.test])))
            if not line.metrics or self.curve.diverged or (self.explicit and not line.explicit):
                continue
            if objective.metric in line.metrics and (objective.line or "") in line.text:
                if self.output.counts(pid):
                    self.curve.end_epoch(line)
            elif not self.output.is_other_rank(pid):
                self.curve.note(line)
