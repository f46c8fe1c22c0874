import re
import subprocess
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import slots
from trainables.engine.counters import Counters
from trainables.engine.telemetry import Sample, is_starved, summarise
from trainables.runtime import meters, trial_log

_LISTING = """\
0, GPU-aa11, 100, 70000, 81559, NVIDIA H100 80GB HBM3
1, GPU-bb22, 20, 1000, 81559, NVIDIA H100 80GB HBM3
10, GPU-cc33, [N/A], [Insufficient Permissions], [N/A], NVIDIA A100, sliced
"""
_CHATTY = """
from toy import Toy

class Chatty(Toy):
    def evaluate(self, network, split):
        for _ in range(60_000 if self.settings.seed == 1 and split == "validation" else 1):
            print(f"seed {self.settings.seed} {split}".ljust(99))
        return super().evaluate(network, split)
"""


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("1", (0.2, 1000 * 2**20)),
        ("0, 1", (0.6, 70000 * 2**20)),
        ("GPU-bb", (0.2, 1000 * 2**20)),
        ("10", (None, None)),
        ("", None),
        ("MIG-1234", None),
    ],
)
def test_only_the_slots_own_gpus_are_read(visible, expected):
    found = meters.parse_gpus(_LISTING, visible)
    assert (found and (found.use, found.memory)) == expected


def test_memory_that_forks_share_is_counted_once():
    code = "import os, sys; held = b'x' * 2**27; os.fork(); os.fork(); os.write(1, b'.'); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.read(4)
        used = meters.memory([psutil.Process(child.pid), *meters.descendants(child.pid)])
    assert 2**27 < used < 1.3 * 2**27


def samples(wait, cpu, gpu, pids=(1, 1, 1)):
    gpus = None if gpu is None else meters.Gpus("card", gpu, 1, 2)
    counted = [wait is not None and Counters(t, pid, 0, 0, 9, 50 * t, wait * t) for t, pid in enumerate(pids, 1)]
    return [Sample(t, counters or None, 4 * cpu * t, 7, gpus) for t, counters in enumerate(counted, 1)]


@pytest.mark.parametrize(
    ("wait", "cpu", "gpu", "starved"),
    [
        (0.6, 1, 0.3, True),
        (0.6, 0.1, None, True),
        # The host runs ahead of a GPU that it keeps busy, and may then wait at no cost.
        (0.6, 1, 0.98, False),
        (0.01, 1, 0.2, False),
        (None, 0.95, 0.2, True),
        (None, 0.3, 0.2, False),
        (None, 1, None, False),
    ],
)
def test_when_a_gpu_is_starved(wait, cpu, gpu, starved):
    reading = summarise(samples(wait, cpu, gpu), cpus=4, gpus=1)
    assert (reading.data_wait, reading.cpu_use, reading.gpu_use) == pytest.approx((wait, cpu, gpu))
    assert (reading.examples_per_second, is_starved(reading)) == (wait and 50, starved)


def test_a_new_process_gives_no_rate_against_the_old_ones_counters():
    assert summarise(samples(0.5, 1, None, pids=(1, 1, 2)), 4, 0).examples_per_second is None


@given(st.lists(st.lists(st.integers(0, 300), max_size=12), max_size=40))
def test_a_log_keeps_its_start_and_end_within_its_limit_and_counts_the_rest(tmp_path_factory, writes):
    path, whole = tmp_path_factory.mktemp("log") / "trial.log", b""
    for lengths in writes:
        whole += (content := b"".join(b"%d%s\n" % (len(whole), b"x" * length) for length in lengths))
        trial_log.append(path, content, limit=2000)
    kept = path.read_bytes() if whole else b""
    head, *rest = re.split(rb"\[\.\.\. (\d+) bytes are left out \.\.\.\]\n", kept)
    lost, tail = rest or (0, b"")
    assert len(kept) <= 2000
    assert (whole.startswith(head), whole.endswith(tail), len(head + tail) + int(lost)) == (True, True, len(whole))
    assert kept.splitlines()[:1] + kept.splitlines()[-1:] == whole.splitlines()[:1] + whole.splitlines()[-1:]


def test_each_trial_of_one_process_has_a_bounded_log_of_its_own(tmp_path):
    (tmp_path / "chatty.py").write_text(_CHATTY)
    spec = {"trainable": "chatty:Chatty", "include": [{"seed": 1}, {"seed": 2}], "settings": {"epochs": 1}, "pack": 1}
    slots.sweep(tmp_path, spec)
    first, second = (trial_log.log_path(tmp_path / "sweep/logs", f"trial-000{n}").read_text() for n in (0, 1))
    assert (set(re.findall(r"seed \d", first)), set(re.findall(r"seed \d", second))) == ({"seed 1"}, {"seed 2"})
    assert len(first) <= trial_log.LIMIT
    lost = sum(map(int, re.findall(r"(\d+) bytes are left out", first)))
    assert lost + 100 * first.count("seed 1 validation") == 6_000_000


def test_a_scripts_log_is_bounded_and_its_reports_all_count(tmp_path):
    text = "for epoch in (1, 2, 3):\n    print(('x' * 999 + '\\n') * 2000)\n    print(f'loss={epoch}')"
    (trial,) = slots.sweep(tmp_path, slots.script(tmp_path, text)).search
    log = trial_log.log_path(tmp_path / "sweep/logs", trial.id).read_text()
    assert (slots.curve(trial), len(log) <= trial_log.LIMIT, log.endswith("loss=3\n")) == ([1, 2, 3], True, True)
