import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.support import chaos
from tests.support.sweeps import ONE_SLOT, TOY, Sweep, free_port, mlflow_server, need, read_diary, wait_for


def test_each_way_of_stopping_loses_nothing(tmp_path):
    diary = tmp_path / "diary"
    spec = TOY | {
        "space": {"seed": [1, 2]},
        "settings": {"pause": 0.1, "epochs": 10, "diary": diary},
        "resources": {"cpus": 1},
    }
    sweep = Sweep(tmp_path, spec | {"confirm": {"top": 1, "seeds": 2}})
    sweep.env |= ONE_SLOT
    for number, group in ((signal.SIGINT, True), (signal.SIGTERM, False)):
        steps, process = len(read_diary(diary)), sweep.start()
        wait_for(lambda steps=steps: len(read_diary(diary)) > steps + 5)
        (os.killpg if group else os.kill)(process.pid, number)
        assert process.wait(90) == 130, process.stdout.read()
        assert (sweep.status()["state"], sweep.status()["trials"]["running"]) == ("interrupted", 0)
    assert set(Counter(step[1:4] for step in read_diary(diary)).values()) == {1}

    process = sweep.start()
    wait_for(lambda: any(trial.kind == "confirm" and trial.epoch for trial in sweep.now().trials.values()))
    process.kill()
    wait_for(lambda: not sweep.processes(), 30)
    assert sweep.best()["partial"]
    searched = [step for step in read_diary(diary) if step.seed < 5]
    assert len(searched) == 2 * 10 * 4
    sweep.run()
    sweep.check_whole(2)
    assert [step for step in read_diary(diary) if step.seed < 5] == searched
    assert sweep.curves() == chaos.undisturbed(tmp_path, spec | {"confirm": {"top": 1, "seeds": 2}})


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    need(
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk]).returncode == 0,
        "to mount a small disk",
    )
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=1M"], capture_output=True)


@pytest.mark.slow
@pytest.mark.parametrize(("faults", "trials"), [(6, 20), (100, 150)])
def test_a_full_disk_and_then_chaos(faults, trials, small_disk, tmp_path):
    port, servers = free_port(), ExitStack()
    uri, spec = f"http://127.0.0.1:{port}", chaos.spec(trials, epochs=12, pause=0.06, troubles=tmp_path)
    sweep = Sweep(small_disk, spec | {"tracking": {"uri": uri}})
    sweep.env |= ONE_SLOT if faults < 10 else {}
    running = [sweep.start()]

    def ensure_running():
        if running[0].poll() is not None:
            running[0] = sweep.start()

    def toggle_server(_):
        if toggle_server.up:
            servers.close()
        else:
            servers.enter_context(mlflow_server(tmp_path, port))
        toggle_server.up = not toggle_server.up

    def fill_disk(source):
        fill(small_disk)
        time.sleep(source.uniform(0.2, 1.5))
        (small_disk / "filler").unlink()

    toggle_server.up = False
    strikes = chaos.process_strikes(sweep, (*chaos.VICTIMS, "orchestrator.sweep")) | {
        "server": toggle_server,
        "disk": fill_disk,
    }
    strikes |= chaos.trouble_strikes(sweep, tmp_path, "task")
    with servers:
        toggle_server(None)
        try:
            wait_for(lambda: sweep.now().advances)
            fill(small_disk)
            assert running[0].wait(150) == 1
            assert "No space left" in running[0].stdout.read()
            (small_disk / "filler").unlink()
            ledger, struck = chaos.run(sweep, faults, 0, strikes, ensure_running)
            print(Counter(struck))
            (tmp_path / "hurry").touch()
            if not toggle_server.up:
                toggle_server(None)
            running[0].communicate(timeout=900)
        finally:
            if running[0].poll() is None:
                running[0].kill()
        sweep.run()
        ledger.check()
        sweep.check_whole(trials, uri)
    assert sweep.curves() == chaos.undisturbed(tmp_path, spec)
