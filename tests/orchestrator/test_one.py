"""`--one`, through the command line."""

import pstats
import shlex
import sys

import pytest

from tests.support.slots import LOSS, script
from tests.support.sweeps import TOY, Sweep, command

_SCRIPT = """
    import argparse, os, sys
    parser = argparse.ArgumentParser()
    parser.add_argument("--x", type=float)
    x = parser.parse_args().x

    def epoch_of_mine(epoch):
        print(f"epoch {epoch} loss={x / epoch}", file=sys.stderr if epoch % 2 else sys.stdout)

    open(os.path.join(os.environ["SWEEP_TRIAL_DIR"], "weights"), "w").close()
    if x == 7:
        breakpoint()
    if x == 8:
        raise ValueError("x is 8")
    if x == 9:
        sys.exit()
    epoch_of_mine(2)
    assert "ray" not in sys.modules
"""
_STOPS = """
from toy import Toy

class Stops(Toy):
    def evaluate(self, network, split):
        breakpoint()
        return super().evaluate(network, split)
"""


def test_a_script_is_debugged_and_profiled_in_this_process_and_leaves_nothing(tmp_path):
    sweep = Sweep(tmp_path, script(tmp_path, _SCRIPT) | {"space": {"x": [1, 2, 3]}})
    before = set(tmp_path.iterdir())
    shown = sweep.run("--one", "settings.x=7", input="p x * 6\nc\n").stdout
    assert "(Pdb) 42.0" in shown
    assert shown.endswith("complete after epoch 1, with loss=3.5\n")
    assert set(tmp_path.iterdir()) == before

    profile = "cProfile", "-o", tmp_path / "profile", "-m", "orchestrator.sweep", sweep.spec, "--one"
    assert "with loss=1.0" in command(*profile).stdout
    assert "epoch_of_mine" in pstats.Stats(str(tmp_path / "profile")).get_stats_profile().func_profiles

    assert 'raise ValueError("x is 8")' in sweep.run("--one", "settings.x=8", code=1).stderr
    assert "never reported loss" in sweep.run("--one", "settings.x=9", code=1).stderr


@pytest.mark.parametrize("python", [None, ["env", sys.executable]], ids=["here", "in its own Python"])
def test_a_function_gets_the_first_included_point(python, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def fit(config):\n    yield {'loss': 9}\n    yield {'loss': config['a'] + config['b']}"
    )
    spec = {"trainable": "mine:fit", "python": python, "space": {"a": [1, 2, 3], "b": [10, 20, 30]}}
    shown = Sweep(tmp_path, LOSS | spec | {"include": [{"a": 3, "b": 10}]}).run("--one").stdout
    assert shown.endswith("complete after epoch 2, with loss=13.0\n")


def test_a_task_stops_at_its_breakpoint(tmp_path):
    (tmp_path / "stops.py").write_text(f"import sys\nsys.path.append({TOY['import_path']!r})\n{_STOPS}")
    sweep = Sweep(tmp_path, {"trainable": "stops:Stops", "settings": {"epochs": 1}})
    shown = sweep.run("--one", input="p split.upper()\nc\n").stdout
    assert all(words in shown for words in ("'VALIDATION'", "epoch 1: train/loss=", "is complete"))


@pytest.mark.xdist_group("finished")
def test_the_command_that_show_gives_repeats_the_trial(finished):
    trial = finished.state().ranked()[1]
    advice = next(line for line in finished.ask("show", trial.number).stdout.splitlines() if "--one" in line)
    shown = finished.run(*finished.arguments, *shlex.split(advice.partition("command:")[2])).stdout
    assert float(shown.rpartition("=")[2]) == trial.score
