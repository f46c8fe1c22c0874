"""The runs that hold a sweep's answer: the parent, and one for each confirmed configuration."""

from collections.abc import Iterable

from orchestrator.search import results, standings
from orchestrator.search.figures import rounded, rounded_like
from orchestrator.spec.plan import Plan
from orchestrator.store.state import State, Trial
from orchestrator.tracking import markdown, names, order
from orchestrator.tracking.revision import Revision, digest, milliseconds
from orchestrator.tracking.runs import (
    LONGEST_NAME,
    NOTE_TAG,
    SWEEP,
    Known,
    Point,
    Run,
    parameters,
    points,
    status_of,
    trial_run,
)
from orchestrator.tracking.slots import Slots


def outdated(
    plan: Plan,
    state: State,
    keys: Iterable[str],
    known: dict[str, Known],
    live: bool,
    slots: Slots | None = None,
    report: str = "",
) -> list[Run]:
    """The runs that a store lacks or has out of date, of these and of the trials among `keys`. Parents come first."""

    def stored(key: str) -> Revision:
        return known[key].revision if key in known else Revision()

    trials = [state.trials[key] for key in keys if key in state.trials and state.trials[key].started]
    trials.sort(key=lambda trial: (trial.kind == "confirm", trial.number))
    rows = [row for row in standings.confirmed(state).rows if row.validation]
    candidates = {
        standings.run_key(row.params): (place, row, repeats)
        for place, (row, repeats) in enumerate(zip(rows, standings.repeats(state, rows), strict=True))
    }
    runs = [_sweep_run(plan, state, live, stored(SWEEP), slots, report)]
    runs += [
        _withdrawn(state, key, stored(key)) for key in known if standings.is_run_key(key) and key not in candidates
    ]
    runs += [_candidate_run(plan, state, *one, stored(key), report) for key, one in candidates.items()]
    runs += [trial_run(plan, state, trial, live, stored(trial.id)) for trial in trials]
    return [run for run in runs if run.revision != stored(run.key)]


def report_link(experiment: str, known: dict[str, Known]) -> str:
    return f"#/experiments/{experiment}/runs/{known[SWEEP].run_id}/artifacts/report.html"


def _description(state: State, status: str, slots: Slots | None, report: str) -> str:
    """MLflow folds all but the first three lines away, and a link below the first cannot be clicked."""
    said = results.wording(state)
    parts = [
        f"{status}{f' [Open the report]({report}).' if report else ''}",
        f"**{markdown.text(said.headline)}**",
        *map(markdown.text, results.cautions(state)),
    ]
    parts += [f"**{markdown.text(warning)}**" for warning in slots.warnings()] if slots else []
    parts += [*map(markdown.text, said.winner), markdown.bullets(said.table), *map(markdown.text, said.notes)]
    return "\n\n".join(filter(None, [*parts, slots.table() if slots else ""]))


def _sweep_run(plan: Plan, state: State, live: bool, stored: Revision, slots: Slots | None, report: str) -> Run:
    spec = plan.spec.model_dump(exclude_none=True)
    # Parameters cannot change, so they hold only what a sweep keeps for life.
    params = {name: spec[name] for name in ("trainable", "command") if spec.get(name)}
    phase = "running" if live else "interrupted" if state.wants_to_run else state.phase
    progress, over = results.progress(state, live), bool(state.verdict) and not state.wants_to_run
    starved = bool(slots and slots.warnings())
    tags = {"state": phase, "phase": "sweep", "sampler": spec["sampler"], "code_version": plan.code}
    tags |= {f"space.{name}": given for name, given in spec["space"].items()}
    tags |= {f"data.{name}": value for name, value in plan.provenance.items()}
    tags |= {
        "progress": progress,
        "starved": starved,
        "result": results.wording(state).headline if over else f"{'GPU starved; ' * starved}{progress}",
        order.TAG: order.FINISHED_SWEEP if over else order.UNFINISHED_SWEEP,
        NOTE_TAG: _description(state, f"The sweep is {progress}.", slots, report),
    }
    name = plan.spec.name if over else f"{plan.spec.name} (partial)"
    start, end = milliseconds(state.created), None if live else milliseconds(state.updated)
    run = Run(SWEEP, name, None, status_of(phase), start, end, names.texts(params), names.texts(tags))
    history = slots.history if slots else []
    run.points = [
        point for step, time, values in stored.lacks(history) for point in points(values, milliseconds(time), step)
    ]
    run.revision = stored.after(history, "", "", digest((run.status, run.tags)))
    return run


def _candidate_run(
    plan: Plan, state: State, place: int, row: standings.Row, repeats: list[Trial], stored: Revision, report: str
) -> Run:
    """Every metric is a mean over the fresh seeds."""
    assert row.validation
    key, settings, history = standings.run_key(row.params), plan.settings(row.params), standings.mean_history(repeats)
    start = milliseconds(min((run.started or 0 for run in repeats), default=state.created))
    end = milliseconds(max((run.ended or 0 for run in repeats), default=state.created))
    group = {plan.traits.group: settings[plan.traits.group]} if plan.traits.group in settings else {}
    # The name has the mean too, since it is the one column that every view shows.
    words, result = (
        [rounded(row.validation), *map(str, group.values())],
        f"{rounded(row.validation)} on {row.seeds} seeds",
    )
    if row.winner_there is not None:
        # On its own, a mean over a few easy seeds would seem to beat the winner's.
        words = [*(f"{value}," for value in group.values()), f"out after {row.seeds} seeds"]
        result = f"{rounded_like(row.validation.mean, row.validation)}; winner {row.winner_there_text} on these {row.seeds} seeds"
    means = f"This run's metrics are means over {row.seeds} fresh seeds."
    tags = {
        "state": "confirmed",
        "phase": "candidate",
        "role": row.role,
        **group,
        "winner": row.role == "winner",
        "source_trial": row.source,
        "result": result,
        NOTE_TAG: _description(state, means, None, report) if row.role == "winner" else means,
        order.TAG: order.WINNER if row.role == "winner" else f"{order.CANDIDATE}{place:04}",
    }
    last_epoch, _, printed = history[-1] if history else (0, 0.0, {})
    shown = {*row.params, *plan.traits.shown_settings}
    finals = {name: value for name, value in settings.items() if name in shown and type(value) in (int, float)}
    finals |= {name: found.mean for name, found in row.test.items()}
    own = {names.OBJECTIVE: row.validation.mean, names.LOW: row.validation.low, names.HIGH: row.validation.high}
    scores = [Point(name, value, end, last_epoch) for name, value in own.items() if value is not None]
    scores += [Point(names.SEEDS, row.seeds, end, last_epoch)]
    scores += points({name: value for name, value in finals.items() if name not in printed}, end, last_epoch)
    curves = [point for epoch, time, values in history for point in points(values, milliseconds(time), epoch)]
    params = {name: value for name, value in parameters(plan, row.params).items() if name != "seed"}
    name = " ".join([f"{row.role}:", *words])[:LONGEST_NAME]
    run = Run(key, name, SWEEP, "FINISHED", start, end, params, names.texts(tags), [*curves, *scores])
    run.revision = Revision(attempt=digest(scores), content=digest((run.name, run.tags)))
    run.replaces = stored.attempt not in ("", run.revision.attempt)
    return run


def _withdrawn(state: State, key: str, stored: Revision) -> Run:
    """A candidate of an earlier verdict. It may have the user's notes, so it stays."""
    tags = {"state": "superseded", "role": "", "winner": "false", order.TAG: order.EARLIER}
    tags[NOTE_TAG] = "This configuration was a candidate for an earlier verdict."
    time = milliseconds(state.created)
    run = Run(key, "earlier candidate", SWEEP, "FINISHED", time, time, {}, tags)
    run.revision = stored._replace(content=digest(tags))
    return run
