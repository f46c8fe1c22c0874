"""Scripts and functions in real slots."""

import venv

import psutil
import pytest

from orchestrator.errors import Refusal
from orchestrator.search.assignments import assignment
from orchestrator.search.results import sentences
from tests.support.inline import open_planner
from tests.support.slots import LOSS, curve, open_slot, script, sweep
from tests.support.sweeps import wait_for

PARSE = """
        import argparse, os, pathlib, subprocess, sys, time
        parser = argparse.ArgumentParser()
        parser.add_argument("--x", type=float, default=0)
        parser.add_argument("--epochs", type=int)
        parser.add_argument("--seed", type=int)
        args, folder = parser.parse_args(), pathlib.Path(os.environ["SWEEP_TRIAL_DIR"])
"""


def test_a_pruned_script_ends_with_all_its_children_and_a_survivor_runs_once(tmp_path):
    spec = script(
        tmp_path,
        PARSE
        + """
        child = subprocess.Popen(["sh", "-c", "sleep 600 & echo $!"], start_new_session=True, stdout=(folder / "orphan").open("a"))
        child.wait()
        for epoch in range(1, 9):
            print(f"epoch {epoch} loss={args.x + 1 / epoch} cores={len(os.sched_getaffinity(0))}")
            time.sleep(600 if args.x > 0 and epoch == 2 else 0)
        """,
    )
    spec |= {"include": [{"x": 0}], "space": {"x": [0, 1, 2]}, "settings": {"epochs": 8}, "pruner": "asha"}
    state = sweep(tmp_path, spec)
    assert [(trial.state, trial.epoch) for trial in state.search] == [("complete", 8), ("pruned", 2), ("pruned", 2)]
    assert curve(state.search[0]) == [1 / epoch for epoch in range(1, 9)]
    orphans = [path.read_text().split() for path in tmp_path.glob("sweep/trials/*/orphan")]
    assert [(len(pids), psutil.pid_exists(int(pids[0]))) for pids in orphans] == [(1, False)] * 3


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("print('val_los=1 lr=2')", ["never reported loss", "val_los, lr", "objective.metric"]),
        ("print('Epoch 1 loss=1'); print('Best loss=1')", ["two ways", "'Best loss=1'", "objective.line"]),
        ("print('train loss: 1, val loss: 2')", ["twice on one line"]),
        (
            "import argparse; argparse.ArgumentParser().parse_args()",
            ["code 2", "unrecognized arguments: --x=", "rejects an option"],
        ),
        ("print('loss=1'); print('loading'); 1 / 0", ["code 1", "ZeroDivisionError"]),
    ],
)
def test_a_script_that_cannot_be_swept_fails_with_the_remedy_and_stops_the_sweep_early(body, words, tmp_path):
    state = sweep(tmp_path, script(tmp_path, body) | {"space": {"x": {"low": 1, "high": 99}}})
    assert [trial.state for trial in state.search] == ["failed"] * 4
    assert [word for word in words if word not in state.search[0].error] == []


def test_a_misspelt_objective_can_be_put_right_in_the_same_folder(tmp_path):
    spec = script(tmp_path, "print('Epoch 1 val_loss=1'); print('Best val_loss=0')") | {"space": {"x": [1, 2]}}
    assert "Did you mean val_loss?" in sweep(tmp_path, spec).search[0].error
    plan = open_planner(tmp_path, spec, "objective.metric=val_loss", "objective.line=Epoch").plan
    assert (plan.objective.metric, plan.objective.line) == ("val_loss", "Epoch")


@pytest.mark.parametrize(
    ("label", "start", "expected"),
    [
        ("epoch {epoch}", "0", [10, 11, 12, 13, 14]),
        ("", "0", [10, 11, 12, 13, 14]),
        ("epoch {epoch}", "2", [0, 1, 12, 13, 14]),
        ("", "2", [0, 1, 12, 13, 14]),
        ("", "3", [0, 1, 2, 13, 14]),
    ],
)
@pytest.mark.parametrize("saves", [True, False])
def test_after_a_kill_the_curve_is_replaced_from_wherever_the_script_starts_again(
    label, start, expected, saves, tmp_path
):
    body = f"""
        mark = (folder if {saves or start != "0"} else folder.parent) / "killed"
        again = mark.exists()
        for epoch in range({start} if again else 0, 5):
            print(f"{label} loss={{epoch + 10 * again}}")
            if epoch == 2 and not again:
                mark.touch()
                os.kill(os.getpid(), 9)
        """
    (trial,) = sweep(tmp_path, script(tmp_path, PARSE + body) | {"settings": {"epochs": 5}}).search
    assert (trial.state, curve(trial), trial.score) == ("complete", expected, 14)


def test_the_best_epoch_its_test_score_and_controls_make_a_verdict(tmp_path):
    body = """
        for epoch, value in enumerate([3, 1, 2]):
            luck = args.seed % 7 / 1000 * (1 + args.x)
            print(f"epoch={epoch} loss={value + args.x + luck} test_loss={10 * value + args.x + luck}")
        """
    spec = script(tmp_path, PARSE + body) | {"space": {"x": [1, 2]}, "seed_as": "seed", "pruner": "none"}
    spec["confirm"] = {"top": 1, "seeds": 3, "controls": [{"x": 5}]}
    state = sweep(tmp_path, spec, "objective.at=best", "objective.test=test_loss")
    (comparison,) = state.verdict.comparisons
    assert (state.verdict.params, state.ranked()[0].score) == ({"x": 1}, 2)
    assert (state.verdict.test["test_loss"].mean, comparison.difference.mean) == pytest.approx((11, -4), abs=0.03)
    assert sentences(state)[0] == "The gain is real: on fresh seeds, the winner beats the control."
    assert "test_loss" not in state.search[0].history[0][2]


def test_a_script_that_is_silent_and_idle_has_hung_but_one_that_computes_has_not(tmp_path):
    body = """
        end = time.time() + (3 if args.x else 600)
        while time.time() < end:
            time.sleep(0 if args.x else 600)
        print("loss=nan" if args.x == 2 else "loss=1")
        """
    spec = script(tmp_path, PARSE + body) | {"include": [{"x": 1}, {"x": 0}, {"x": 2}], "stall_timeout": "1s"}
    assert [trial.state for trial in sweep(tmp_path, spec).search] == ["complete", "failed", "diverged"]


RANKS = """
    import os, sys, time

    def main(rank):
        for epoch in range(3):
            print(f"loss={epoch + 100 * rank}")
            time.sleep(0.2)

    if __name__ == "__main__":
        if "RANK" in os.environ:
            main(int(os.environ["RANK"]))
        else:
            import multiprocessing
            for process in (ranks := [multiprocessing.Process(target=main, args=[0]) for _ in range(3)]):
                process.start()
"""


@pytest.mark.parametrize(
    "command",
    [
        [
            "torchrun",
            "--nproc-per-node=2",
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
            "--local-addr=127.0.0.1",
            "train.py",
        ],
        ["python", "train.py"],
        ["sh", "-c", "for epoch in 0 1 2; do /bin/echo loss=$epoch; done"],
    ],
    ids=["torchrun", "multiprocessing", "a process for each epoch"],
)
def test_several_ranks_printing_count_once(command, tmp_path):
    script(tmp_path, RANKS)
    (trial,) = sweep(tmp_path, LOSS | {"command": command}).search
    assert (trial.state, curve(trial)) == ("complete", [0, 1, 2])


def test_each_trial_is_a_clean_process_with_its_own_randomness_cores_and_no_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    spec = script(
        tmp_path,
        """
        import os
        import numpy, torch
        from trainables import report
        torch.uses = getattr(torch, "uses", 0) + 1
        print("loss=99")
        report(loss=torch.rand(()), numpy=numpy.random.rand(), uses=torch.uses, threads=torch.get_num_threads(),
               cores=len(os.sched_getaffinity(0)), gpus=len(os.environ["CUDA_VISIBLE_DEVICES"]))
        """,
    )
    first, second = (trial.history[0][2] for trial in sweep(tmp_path, spec | {"space": {"x": [1, 2]}}).search)
    assert (first.pop("loss") != second.pop("loss"), first.pop("numpy") != second.pop("numpy")) == (True, True)
    assert first == second == {"uses": 1, "threads": 1, "cores": 1, "gpus": 0}


@pytest.mark.parametrize("trainable", ["train.py", "train:fit"])
def test_code_can_have_a_python_of_its_own_without_this_product(trainable, tmp_path):
    venv.create(tmp_path / "env")
    (next(tmp_path.glob("env/lib/*/site-packages")) / "only_here.py").write_text("VALUE = 7")
    spec = script(
        tmp_path,
        "import only_here\ndef fit(config): return only_here.VALUE\nif __name__ == '__main__': print('loss:', fit({}))",
    )
    assert sweep(tmp_path, spec | {"trainable": trainable, "python": "env/bin/python"}).search[0].score == 7


def test_hydra_gets_dotted_names_and_a_folder_for_each_trial(tmp_path):
    (tmp_path / "config.yaml").write_text("model: {dropout: 0, name: plain}\nwidths: [1]\nepochs: 1\n")
    spec = script(
        tmp_path,
        """
        import logging
        import hydra

        @hydra.main(config_path=".", config_name="config", version_base=None)
        def main(config):
            assert config.model.name == "it's 1, or 2"
            logging.info("loss=%s", config.model.dropout + sum(config.widths))

        main()
        """,
    )
    spec |= {"arguments": "hydra", "space": {"model.dropout": [0.5, 0.25]}}
    state = sweep(
        tmp_path,
        spec | {"settings": {"model": {"name": "it's 1, or 2"}, "widths": [2, 3]}},
        "space.model.dropout=[0.5, 0.75]",
    )
    assert sorted(trial.score for trial in state.search) == [5.5, 5.75]
    assert len(list(tmp_path.glob("sweep/trials/*/.hydra/config.yaml"))) == 2


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return config['model']['width'] + config['seed']", [8]),
        ("return {'loss': 2, 'note': 'text', 'parts': {'a': 1}}", [2]),
        ("yield {'loss': 3}; yield {'other': 1}; yield 2", [3, 2]),
        ("import trainables; trainables.report(loss=4); print('loss=9'); return 4", [4]),
    ],
)
def test_a_function_returns_yields_or_reports(body, expected, tmp_path):
    spec = script(tmp_path, f"def fit(config): {body}") | {"trainable": "train:fit", "seed": 3}
    assert curve(sweep(tmp_path, spec | {"settings": {"model.width": 5}}).search[0]) == expected


def test_a_function_written_for_ray_tune_resumes_from_its_own_checkpoint(tmp_path):
    spec = script(
        tmp_path,
        """
        import os, pathlib, tempfile
        from ray import tune
        from ray.tune import Checkpoint, report

        def fit(config):
            start = 0
            if checkpoint := tune.get_checkpoint():
                with checkpoint.as_directory() as folder:
                    start = int(pathlib.Path(folder, "epoch").read_text()) + 1
            assert tune.get_context().get_trial_id() == "trial-0000"
            for epoch in range(start, 5):
                with tempfile.TemporaryDirectory() as folder:
                    pathlib.Path(folder, "epoch").write_text(str(epoch))
                    report({"loss": epoch + 10 * start}, checkpoint=Checkpoint.from_directory(folder) if epoch % 2 else None)
                if epoch == 2 and not start:
                    os.kill(os.getpid(), 9)

        print(tune.Tuner(fit, param_space={"x": tune.uniform(0, 1)}).fit().get_best_result())
        """,
    )
    assert curve(sweep(tmp_path, spec | {"trainable": "train:fit"}).search[0]) == [0, 1, 22, 23, 24]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objective": {"metric": "loss"}}, "needs a metric and a goal"),
        ({"trainable": "trian.py"}, "no file trian.py"),
        ({"confirm": True}, "needs seed_as"),
        ({"python": "nowhere/python"}, "no file nowhere/python"),
        ({"space": {"y": {"low": 0, "high": 1}}}, "could be whole numbers or not"),
        ({"space": {"y": {"min": 0.1, "max": 1}}}, "space.y.min: is not a key"),
        ({"space": {"x": [1], "y": {"values": [1], "when": {"x": [2]}}}}, "never holds"),
        ({"space": {"y": {"values": [1], "when": {"z": [2]}}}}, "z is not a setting"),
        (
            {"space": {name: {"values": [1], "when": {other: 1}} for name, other in ("xy", "yx")}},
            "depend on each other",
        ),
        ({"settings": {"a": 1, "a.b": 2}}, "cannot also hold a.b"),
        (
            {"trainable": None, "command": ["python", "train.py", "{lr}"], "space": {"x": [1]}},
            "(?s).lr. is not a setting.*never be given x",
        ),
        ({"trainable": None, "command": "no-such-launcher train.py"}, "not a program"),
    ],
)
def test_a_spec_that_cannot_work_is_refused(changes, message, tmp_path):
    with pytest.raises(Refusal, match=message):
        open_planner(tmp_path, script(tmp_path, PARSE) | changes)


def test_epochs_are_recorded_while_no_driver_asks_for_them(tmp_path):
    body = """
        for epoch in range(1, 5):
            time.sleep(0.1)
            print(f"epoch {epoch} loss={epoch}")
        """
    planner = open_planner(tmp_path, script(tmp_path, PARSE + body))
    with open_slot(planner) as slot:
        wait_for(lambda: slot.step() == "idle")
        slot.trainer.begin(assignment(planner, planner.next_pack(1), 0))
        slot.trainer.poll(0, should_stop=False)
        record = tmp_path / "sweep/logs/trials/trial-0000.jsonl"
        assert wait_for(lambda: record.exists() and len(record.read_text().splitlines()) == 4, 20)


def test_a_script_killed_between_its_last_save_and_its_last_line_is_not_scored_by_an_earlier_epoch(tmp_path):
    body = """
        for epoch in range(4 if (folder / "saved").exists() else 1, 4):
            if epoch == 3 and not (mark := folder.parent / "killed").exists():
                (folder / "saved").touch(), mark.touch(), os.kill(os.getpid(), 9)
            print(f"epoch {epoch} loss={epoch}")
        """
    (trial,) = sweep(tmp_path, script(tmp_path, PARSE + body) | {"settings": {"epochs": 3}}).search
    assert (trial.state, curve(trial)) == ("complete", [1, 2, 3])
