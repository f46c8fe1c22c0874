"""Optuna's samplers and pruners, and Syne Tune's ASHACQR, on the curves of `curves.py`."""

import datetime
import itertools
import math
import warnings

import numpy as np
import optuna

optuna.logging.set_verbosity(optuna.logging.ERROR)
SAMPLERS = {"TPE": optuna.samplers.TPESampler, "GP": optuna.samplers.GPSampler}
PRUNERS = {
    "median": lambda _: optuna.pruners.MedianPruner(),
    "ASHA": lambda _: optuna.pruners.SuccessiveHalvingPruner(1, 3),
    "Hyperband": lambda epochs: optuna.pruners.HyperbandPruner(1, epochs, 3),
}
PEERS = [*(f"{sampler}, {pruner}" for sampler in SAMPLERS for pruner in PRUNERS), "ASHACQR"]


def _optuna(problem, name, seed):
    sampler, pruner = name.split(", ")
    # Hyperband deals trials into brackets by the study's name.
    study = optuna.create_study(
        direction="maximize",
        sampler=SAMPLERS[sampler](seed=seed),
        pruner=PRUNERS[pruner](problem.epochs),
        study_name=f"{problem.name}-{seed}",
    )

    def trial(run):
        asked = study.ask()
        params = {
            name: (asked.suggest_int if name in problem.integers else asked.suggest_float)(name, **given)
            for name, given in problem.space.items()
        }
        for epoch, score in enumerate(run(params), 1):
            yield params, epoch, score
            if math.isnan(score):
                return study.tell(asked, state=optuna.trial.TrialState.PRUNED)
            asked.report(score, epoch)
            if epoch < problem.epochs and asked.should_prune():
                return study.tell(asked, state=optuna.trial.TrialState.PRUNED)
        return study.tell(asked, score)

    return trial


def _ashacqr(problem, _, seed):
    from syne_tune import config_space
    from syne_tune.backend.trial_status import Trial
    from syne_tune.optimizer.baselines import ASHACQR

    kinds = {
        (False, False): config_space.uniform,
        (False, True): config_space.loguniform,
        (True, False): config_space.randint,
        (True, True): config_space.lograndint,
    }
    space = {
        name: kinds[name in problem.integers, "log" in given](given["low"], given["high"])
        for name, given in problem.space.items()
    }
    np.random.seed(seed)
    scheduler = ASHACQR(space, "score", "epoch", problem.epochs, do_minimize=False, random_seed=seed)
    numbers = itertools.count()

    def trial(run):
        asked = Trial(next(numbers), scheduler.suggest().config, datetime.datetime.now())
        scheduler.on_trial_add(asked)
        for epoch, score in enumerate(run(asked.config), 1):
            yield asked.config, epoch, score
            if math.isnan(score):
                return scheduler.on_trial_error(asked)
            if scheduler.on_trial_result(asked, {"score": score, "epoch": epoch}) != "CONTINUE":
                return scheduler.on_trial_remove(asked)
        return None

    return trial


def peer(name, problem, noisy, slots, seed, costs):
    """The regret of the best complete trial once each of `costs` has been spent. Slots take turns, an epoch each."""
    warnings.simplefilter("ignore")
    trial = (_ashacqr if name == "ASHACQR" else _optuna)(problem, name, seed)

    def slot():
        while True:
            yield from trial(lambda params: problem.run(params, seed, noisy).tolist())

    regrets, best, leader = {}, -math.inf, None
    for spent, training in enumerate(itertools.cycle([slot() for _ in range(slots)]), 1):
        params, epoch, score = next(training)
        if epoch == problem.epochs and score > best:
            best, leader = score, params
        if spent / problem.epochs in costs:
            regrets[spent // problem.epochs] = problem.regret(leader)
        if len(regrets) == len(costs):
            return regrets
    raise AssertionError
