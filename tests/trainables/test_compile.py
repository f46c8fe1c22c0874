"""When torch.compile fails, training goes on in eager mode with the same numbers."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch._dynamo.backends.common import aot_autograd

from tests.support.distributed import run_ranks
from tests.support.packs import solo
from tests.support.sweeps import ROOT, need
from trainables.runtime.hardware import CPU

NOTICE = "torch.compile failed, so training goes on in eager mode"


def trained(backend, hardware=CPU):
    """The state after an epoch of a network with dropout and batch normalisation."""
    learner, batches = solo("tests.support.toy:Toy", hardware, lambda1=0.01)
    learner.compile(backend)
    for number, batch in enumerate(batches):
        learner.step(*batch, number, 1.0)
    return learner.network.state_dict(), learner.loss


def assert_as_eager(backend, hardware=CPU):
    torch.testing.assert_close(trained(backend, hardware), trained(None, hardware), rtol=0, atol=0)


def as_it_is(graph, _):
    return graph


def refuse(graph, _):
    raise RuntimeError("no kernel for this\n\nand pages of advice")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("passes", [(refuse, as_it_is), (as_it_is, refuse)], ids=["forward", "backward"])
def test_a_backend_that_fails_in_either_pass_changes_no_number_and_is_named_once(passes, caplog):
    backend = aot_autograd(fw_compiler=passes[0], bw_compiler=passes[1])
    assert_as_eager(backend)
    assert_as_eager(backend)
    (line,) = [message for message in caplog.messages if NOTICE in message]
    assert line.endswith("no kernel for this")
    assert "\n" not in line


def test_a_backend_that_works_is_kept_and_the_rehearsal_leaves_no_trace(caplog):
    calls = []

    def counting(graph, _):
        return lambda *inputs: calls.append(1) or graph(*inputs)

    assert_as_eager(counting)
    assert len(calls) == 1 + 4
    assert NOTICE not in caplog.text


def test_the_models_own_error_is_raised_as_it_is(caplog):
    learner, batches = solo("tests.support.toy:Toy")
    learner.network.head = nn.Linear(17, 2)
    learner.compile("aot_eager")
    with pytest.raises(RuntimeError, match="mat1 and mat2 shapes cannot be multiplied") as raised:
        learner.step(*next(batches), 0, 1.0)
    assert raised.type is RuntimeError
    assert NOTICE not in caplog.text


@pytest.mark.parametrize("missing", ["compiler", pytest.param("Python.h", marks=pytest.mark.slow)])
def test_inductor_without_its_tools(missing, tmp_path):
    compiler = tmp_path / "g++"
    if missing == "Python.h":
        need(shutil.which("g++"), "a C++ compiler")
        # The real compiler, on a machine that lacks Python's headers.
        compiler.write_text(
            '#!/usr/bin/env bash\nfor word; do [[ $word == -I*/include/python3* ]] || kept+=("$word"); done\n'
            'exec g++ "${kept[@]}"\n'
        )
        compiler.chmod(0o755)
    program = "from tests.trainables.test_compile import assert_as_eager; assert_as_eager('inductor')"
    environment = os.environ | {"CXX": str(compiler), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (line,) = [line for line in done.stderr.splitlines() if NOTICE in line]
    assert "Traceback" not in done.stderr
    assert missing in line


def test_one_process_of_two_may_fail_to_compile(tmp_path):
    program = """
import sys
from tests.trainables.test_compile import *
from trainables.runtime.hardware import Hardware

rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}/store", rank=rank, world_size=2)
for failing in ({"fw_compiler": refuse}, {"fw_compiler": as_it_is, "bw_compiler": refuse}):
    assert_as_eager(aot_autograd(**failing) if rank else as_it_is, Hardware(CPU.device, 1, rank, 2))
torch.distributed.destroy_process_group()
"""
    assert [printed.count(NOTICE) for printed in run_ranks(program, tmp_path)] == [0, 2]
