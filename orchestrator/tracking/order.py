"""The tag by which MLflow's first view is sorted. A run's value depends on that run alone, so none is ever renumbered."""

import struct

from orchestrator.store.state import State, Trial

TAG = "order"
UNFINISHED_SWEEP, WINNER, CANDIDATE, FINISHED_SWEEP, COMPLETE, RUNNING, SHORTER, REST, CONFIRMATION, EARLIER = (
    "0123456789"
)


def descending(value: float) -> str:
    """Digits that sort as text, in any collation, the way that the numbers sort from the highest down."""
    (bits,) = struct.unpack(">q", struct.pack(">d", value + 0.0))
    return f"{2**63 - 1 - bits if bits >= 0 else 2**64 + bits:020}"


def of_trial(state: State, trial: Trial) -> str:
    if trial.kind == "confirm":
        return CONFIRMATION
    if trial.objective is None:
        return RUNNING if trial.state == "running" else REST
    score = descending(state.sign * trial.objective)
    if trial.state == "complete" and trial.rival:
        return COMPLETE + score
    return SHORTER + descending(trial.epoch) + score
