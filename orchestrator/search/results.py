"""The winner and the verdict, as data and in words."""

from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.search import standings
from orchestrator.search.figures import aligned, possible, rounded
from orchestrator.spec.plan import Plan, describe
from orchestrator.store.folder import Folder
from orchestrator.store.state import UNFINISHED, State, Trial
from orchestrator.store.verdict import Interval, Verdict


@dataclass
class Wording:
    #: It can stand alone.
    headline: str
    #: Who won, and with what scores where there is no table.
    winner: list[str]
    #: The headings, then the winner and its rivals.
    table: list[list[str]] = field(default_factory=list)
    #: How to read the table.
    notes: list[str] = field(default_factory=list)


def winner_of(state: State) -> Trial | None:
    """The winner; or, while there is no verdict, the leader so far."""
    return state.trials[state.verdict.trial] if state.verdict else next(iter(state.ranked()), None)


def winner_key(verdict: Verdict) -> str:
    """Of the MLflow run that stands for the winner."""
    return standings.run_key(verdict.params) if verdict.confirmed else verdict.trial


def best(folder: Folder, state: State) -> dict[str, Any] | None:
    verdict, trial = state.verdict, winner_of(state)
    if trial is None:
        return None
    confirmed = verdict and verdict.confirmed and verdict.confirmed.validation
    plain, runs = _plain(state), folder.mirrored().get("runs", {})
    return {
        "trial": trial.id,
        "params": verdict.params if verdict else trial.params,
        "objective": confirmed.mean if confirmed else trial.score,
        "mlflow_run_id": (verdict and runs.get(winner_key(verdict))) or runs.get(trial.id),
        "partial": verdict is None,
        "verdict": sentences(state),
        "confirmed": plain.get("confirmed"),
        "test": plain.get("test"),
        "comparisons": plain.get("comparisons", []),
        "spec": str(folder.best) if verdict and folder.best.exists() else None,
        "model": str(folder.model) if verdict and folder.model.exists() else None,
    }


def _plain(state: State) -> dict[str, Any]:
    """The verdict, with the intervals that its table shows."""
    plain = state.verdict.model_dump() if state.verdict else {}
    if plain.get("confirmed"):
        for one, row in zip([plain["confirmed"], *plain["comparisons"]], standings.confirmed(state).rows, strict=False):
            one["validation"] = row.validation and row.validation.model_dump()
            tested = plain if row.role == "winner" else one
            tested["test"] |= {name: found.model_dump() for name, found in row.test.items()}
    return plain


def progress(state: State, live: bool) -> str:
    """Such as `running: 37 of 256 trials`."""
    phase = "running" if live and state.wants_to_run else "interrupted" if state.phase == "running" else state.phase
    ended = [trial for trial in state.trials.values() if trial.state not in UNFINISHED]
    repeats, confirmations = len(state.trials) - len(state.search), sum(trial.kind == "confirm" for trial in ended)
    total = state.plan.total if phase != "finished" else None
    searched = len(ended) - confirmations
    text = f"{phase}: {searched:,}{f' of {total:,}' if total else ''} trial{'s' * ((total or searched) != 1)}"
    return f"{text}, {confirmations:,} confirmations" if repeats else text


def sentences(state: State) -> list[str]:
    """The verdict as lines of plain text, the headline first."""
    said = wording(state)
    return [said.headline, *said.winner, *(f"  {line}" for line in aligned(said.table)), *said.notes, *cautions(state)]


def wording(state: State) -> Wording:
    plan, verdict, trial = state.plan, state.verdict, winner_of(state)
    objective = plan.traits.objective
    if trial is None:
        return Wording("Partial: no trial is complete, so there is no winner.", [])
    if verdict is None:
        headline = "Partial: the sweep has not finished, so the leader is neither confirmed nor scored on test."
        leader = f"Leader so far: {trial.id}, {describe(trial.params)}, with validation {objective} {trial.score:.4g}."
        return Wording(headline, [leader])
    winner = [f"Winner: {trial.id}, {describe(verdict.params)}."]
    if not verdict.confirmed:
        winner += [f"Validation {objective}: {trial.score:.4g}.", *_tests(verdict.test)]
        if verdict.estimate and (top := state.ranked()[0]) is not trial:
            winner.append(
                f"{top.id} scored {top.score:.4g}, but that looks like luck. Judged by its neighbours too, the winner "
                f"has the best mean, about {rounded(possible(objective, verdict.estimate, top.score or 0.0))}."
            )
        return Wording(_unconfirmed(plan, verdict), winner)
    table = standings.confirmed(state)
    table = replace(table, rows=[replace(row, winner_there=None) for row in table.rows[: 1 + len(verdict.comparisons)]])
    others = _tests({name: found for name, found in table.rows[0].test.items() if name != plan.objective.test})
    if any(rival.difference is None for rival in verdict.comparisons):
        others.append("A row with no lead had too few seeds scored to compare.")
    return Wording(_headline(plan, verdict), winner, table.cells(every_test=False), [table.caption, *others])


def _tests(found: dict[str, Interval]) -> list[str]:
    headings = {name: standings.test_heading(name) for name in found if not name.endswith("_margin")}
    return [f"The winner's {heading}: {rounded(found[name])}." for name, heading in headings.items()]


def cautions(state: State) -> list[str]:
    """What limits the verdict. They go wherever it or its table is shown."""
    plan = state.plan
    notes = plan.data["caution"].split(" | ") if "caution" in plan.data else []
    if plan.objective.best:
        notes.append("Each trial is scored at its best epoch.")
    if shorter := sum(not trial.rival for trial in state.search):
        notes.append(f"{shorter:,} trials from before `epochs` was changed guided the search, but could not win.")
    if state.verdict and state.verdict.confirmed and state.verdict.short:
        notes.append("The budget allowed fewer seeds or candidates than `confirm` asks for. Raise `budget` to go on.")
    if plan.changed_sources:
        notes.append(
            f"These results come from differing versions of {', '.join(plan.changed_sources)}, "
            "so they may not be comparable: --keep-results or `retry` kept the earlier ones."
        )
    if state.verdict and state.phase == "queued":
        notes.append("The sweep has been started again, so this verdict may change.")
    return notes


def _label(plan: Plan, control: str | None) -> str:
    found = next((one for one in plan.controls if one.name == control), None)
    if found is None:
        return "the control" if control else "the runner-up"
    numbered = len(plan.controls) > 1 and found not in plan.traits.controls
    return f"{found.label} ({describe(found.settings)})" if numbered else found.label


def _unconfirmed(plan: Plan, verdict: Verdict) -> str:
    if verdict.short and not verdict.candidates:
        return "Not confirmed: the budget left no room for fresh seeds, so the score is partly luck. Raise `budget` to go on."
    if verdict.candidates:
        return "Not confirmed: every candidate failed or diverged on some fresh seed."
    if plan.spec.test == "all":
        return "A fixed comparison: the report and `export` have its means across seeds. The top single run is partly luck."
    return "Not confirmed: the winner's score is from one seed, and is partly luck. Add confirm=on to check it."


def _headline(plan: Plan, verdict: Verdict) -> str:
    assert verdict.confirmed
    if won_as := verdict.confirmed.control:
        if lacks := next((one.lacks for one in plan.controls if one.name == won_as), ""):
            return f"A control won: {_label(plan, won_as)} did best, so there is no evidence for {lacks}."
        return f"The search found no gain: on fresh seeds, {_label(plan, won_as)} did best."
    where = "on test" if plan.objective.test else "on fresh seeds"
    beaten = {one.control: bool(one.difference and one.difference.gain) for one in verdict.comparisons}
    if not plan.controls:
        if not beaten:
            return "Confirmed on fresh seeds, with no rival to compare it with."
        margin = "and is" if beaten[None] else "but is not"
        return f"Confirmed: the winner did best on fresh seeds, {margin} clearly ahead of the runner-up."
    if lost := next((one for one in plan.controls if not one.optional and one.name not in beaten), None):
        return f"No evidence of a gain: {lost.label} failed or diverged, so there is no comparison."
    if not beaten:
        return "Confirmed on fresh seeds, with no rival to compare it with."
    won, drawn = (_labels(plan, [name for name in beaten if beaten[name] is outcome]) for outcome in (True, False))
    if not drawn:
        return f"The gain is real: on fresh seeds, the winner beats {won}."
    if next(iter(beaten.values())):
        return f"The winner beats {won}, but there is no evidence of a gain over {drawn}."
    return f"No evidence of a gain: {where}, the winner is not clearly better than {_label(plan, next(iter(beaten)))}."


def _labels(plan: Plan, controls: list[str | None]) -> str:
    return " and ".join(_label(plan, control) for control in controls)
