"""`status` of a large sweep, which takes its counts from the driver's copy while that is true to the journal."""

import pytest

from orchestrator.lifecycle import status, tally
from orchestrator.store import events
from orchestrator.store.journal import Reader, Writer, identify
from tests.support.chaos import spec
from tests.support.inline import drive, open_planner, scripted


@pytest.fixture
def halfway(tmp_path, monkeypatch):
    monkeypatch.setattr(tally, "LARGE", 1)
    planner = open_planner(tmp_path, spec(trials=9, epochs=2, pause=0))
    planner.journal.record(events.Phase("running"), events.Usage(5.0, 0.0))
    drive(planner, scripted(planner, lambda settings, _: settings["lambda1"]), packs=4)
    planner.next_pack(1)
    tally.keep(planner.journal.reader)
    return planner.journal


def used_the_copy(folder):
    """Either way, it says what the whole journal does."""
    reader, found = status.quick_status(folder)
    assert found == status.status(Reader(folder), [])
    return not reader.state.trials


def test_the_copy_serves_a_running_sweep_until_it_is_old_or_the_driver_is_gone(halfway, monkeypatch):
    assert used_the_copy(halfway.folder)
    with monkeypatch.context() as dead:
        dead.setattr(Reader, "live", lambda _: False)
        assert not used_the_copy(halfway.folder)
    halfway.record(events.Usage(6.0, 0.0, time=halfway.state.updated + tally.FRESH_SECONDS + 1))
    assert not used_the_copy(halfway.folder)


@pytest.mark.parametrize("change", ["a later writer", "damage", "a broken copy"])
def test_the_copy_serves_a_closed_sweep_until_anything_changes(change, halfway):
    halfway.record(events.Phase("interrupted"), events.Close())
    tally.keep(halfway.reader)
    folder = halfway.folder
    assert used_the_copy(folder)
    if change == "a later writer":
        Writer(Reader(folder), identify(folder)).record(events.Cancel("trial-0004"), events.Close())
    elif change == "damage":
        halfway.path.write_bytes(halfway.path.read_bytes().replace(b'"complete"', b'"compl3te"', 1))
    else:
        folder.tally.write_text("[")
    assert not used_the_copy(folder)
