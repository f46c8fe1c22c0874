"""The process that copies the journal into MLflow: `python -m orchestrator.programs.mirror DIR [COPY LABEL]`.

It can start from any state of the store, so a store that is down, locked or lost costs nothing. With
COPY it keeps a database there for `ui`, and writes nothing to DIR. Without, it also keeps the report current.
"""

import functools
import json
import logging
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.outputs.report.live import LiveReport
from orchestrator.search.results import winner_key
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader
from orchestrator.system import processes
from orchestrator.tracking import address, names, runs, trouble
from orchestrator.tracking.claim import Claimant
from orchestrator.tracking.client import PULSE
from orchestrator.tracking.database import Databases, local_scratch
from orchestrator.tracking.embedded import Embedded, open_store
from orchestrator.tracking.overview import outdated, report_link
from orchestrator.tracking.slots import Slots
from orchestrator.tracking.view import LABEL_TAG
from trainables.runtime.files import write_text

_POLL_SECONDS, _RETRY_SECONDS = 1.0, 5.0
_BATCH = 500
# One upload, copy or migration that takes longer than this has hung, whatever its library's timeouts say.
_LONGEST_STEP_SECONDS = 3600
log = logging.getLogger("orchestrator.mirror")


class Mirroring:
    def __init__(
        self, folder: Folder, copy: Path | None, scratch: Path, pulse: Callable[[], None], label: str = ""
    ) -> None:
        """`pulse` is called whenever work gets done. With `copy`, only when that is up to date.

        `label` tells this sweep from others in the same copy.
        """
        self.folder, self.copy, self.scratch, self.label = folder, copy, scratch, label
        self.synced, self.pulse = (pulse, lambda: None) if copy else (lambda: None, pulse)
        self.reader = Reader(folder, metrics=True)
        self.generation = self.reader.state.generation
        self.plan = self.reader.state.plan
        self.uri = None if copy else address.full_uri(self.plan, folder)
        self.slots, self.report = Slots(folder), LiveReport(self.reader)
        self.report_unsent = False
        self.embedded: Embedded | None = None
        self.store: runs.Store | None = None
        self.known: dict[str, runs.Known] = {}
        self.noted: dict[str, object] = {}
        self.was_live: bool | None = None
        #: Sentences for the user.
        self.notices: list[str] = []

    def _current(self) -> bool:
        return self.reader.refresh().generation == self.generation

    @contextmanager
    def _long_step(self) -> Iterator[None]:
        """Keep the pulse going through one call that may take minutes."""
        done, deadline = threading.Event(), time.monotonic() + _LONGEST_STEP_SECONDS

        def beat() -> None:
            while not done.wait(1) and time.monotonic() < deadline:
                self.pulse()

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _connect(self) -> runs.Store:
        if self.uri:
            from orchestrator.tracking.remote import Remote

            return Remote(self.folder, self.plan, self.uri, self.pulse, Claimant(self.reader))
        with self._long_step():
            databases = Databases(self.scratch)
            if self.copy:
                if not self.copy.exists():
                    databases.create(self.copy)
                return open_store(self.folder, self.plan, self.copy, databases, self.pulse, self.label)
            self.embedded = self.embedded or Embedded(self.folder, self.plan, databases)
            if notice := self.embedded.prepare():
                log.warning(notice)
                self.notices.append(notice)
            return open_store(self.folder, self.plan, self.embedded.path, databases, self.pulse)

    def _disconnect(self) -> None:
        if self.store:
            self.store.close()
        self.store = None

    def sync(self, final: bool) -> None:
        state = self.reader.refresh()
        live = state.wants_to_run and (not self.copy or self.reader.live())
        if fresh := self.store is None:
            self.store = self._connect()
            self.known, self.was_live = self.store.known(), None
        assert self.store
        keys = state.touched if live == self.was_live else state.trials
        self.slots.refresh(live)
        stale = self._write(self.store, keys, live)
        state.touched, self.was_live = set(), live
        self.synced()
        if self.embedded:
            self.embedded.unpublished |= stale or fresh
            if self.embedded.is_due(final) and self._current():
                with self._long_step():
                    self.embedded.publish()
        if (stale or fresh) and not self.copy:
            self._note_ids(self.store)
        if self.report_unsent and not final:
            # Once only: a store that refuses uploads still takes metrics.
            self.report_unsent = False
            with self._long_step():
                self.store.attach(self.known[runs.SWEEP].run_id, self.folder.report)

    def _write(self, store: runs.Store, keys: Iterable[str], live: bool) -> bool:
        """Whether anything was out of date."""
        state, label = self.reader.state, {LABEL_TAG: names.text(self.label)} if self.label else {}

        def write(stale: list[runs.Run]) -> bool:
            for run in stale:
                run.tags |= label
            for start in range(0, len(stale), _BATCH):
                store.write(stale[start : start + _BATCH], self.known)
                self.pulse()
            return bool(stale)

        # The parent's description links to its own artifacts, so it needs its id first.
        if runs.SWEEP not in self.known:
            write(outdated(self.plan, state, (), self.known, live)[:1])
        # A private copy has the artifacts of the folder's own database, and not those of a server.
        has_report = self.folder.report.exists() and not (self.copy and self.plan.spec.tracking.uri)
        link = report_link(store.experiment, self.known) if has_report else ""
        return write(outdated(self.plan, state, keys, self.known, live, self.slots, link))

    def _update_report(self) -> None:
        if not self.copy and self.report.is_due():
            with self._long_step():
                self.report.write()
            self.report_unsent = self.folder.report.exists()

    def _note_ids(self, store: runs.Store) -> None:
        ids = {key: run.run_id for key, run in self.known.items()}
        if (note := {"experiment": store.experiment, "sweep": store.sweep, "runs": ids}) != self.noted:
            write_text(self.folder.run_ids, json.dumps(note))
            self.noted = dict(note)

    def attach(self) -> None:
        assert self.store
        owners = {self.folder.report: runs.SWEEP, self.folder.best: runs.SWEEP}
        if verdict := self.reader.state.verdict:
            owners[self.folder.model] = winner_key(verdict)
        for path, key in owners.items():
            if path.exists() and key in self.known:
                with self._long_step():
                    self.store.attach(self.known[key].run_id, path)

    def run(self, finish: threading.Event) -> bool:
        """Whether MLflow has everything. If not, `notices` says why."""
        complaint = ""
        while self.copy or self._current():
            final, connected = finish.is_set(), self.store is not None
            try:
                if not final:
                    self._update_report()
                self.sync(final)
                if final:
                    self.attach()
                    return True
                finish.wait(_POLL_SECONDS)
            except Exception as error:
                self._disconnect()
                if (message := trouble.explain(error, self.uri)) != complaint:
                    log.warning(complaint := message)
                # A new connection mends much: a run deleted meanwhile, a damaged file, a restarted server.
                hopeless = not connected or trouble.timed_out(error)
                # `ui` is waiting for its first copy.
                if hopeless and (final or (self.copy and self.was_live is None)):
                    self.notices.append(message)
                    return False
                finish.wait(_RETRY_SECONDS)
        return False


def _log_only_our_own() -> None:
    """Libraries quote the URI, password and all, in their messages."""

    def make_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = logging.LogRecord(*arguments, **options)
        # Below every handler's level. A filter would miss the handlers that MLflow and Alembic add.
        if not record.name.startswith("orchestrator."):
            record.levelno = logging.NOTSET - 1
        return record

    processes.log_to_stderr()
    logging.setLogRecordFactory(make_record)


def main(folder: Folder, copy: Path | None, label: str) -> int:
    scratch = Path(tempfile.mkdtemp(dir=copy.parent)) if copy else local_scratch(f"{folder.tag}m")
    clean_up = functools.partial(shutil.rmtree, scratch, ignore_errors=True)
    finish = processes.exit_with_parent(clean_up)
    address.prepare_environment(scratch)
    _log_only_our_own()
    tempfile.tempdir = str(scratch)
    # What a library prints must not pass for a message to the user.
    channel = os.dup(1)
    os.dup2(2, 1)
    os.set_blocking(channel, False)

    def pulse() -> None:
        """Never waits for the parent to listen."""
        with suppress(BlockingIOError):
            os.write(channel, PULSE)

    mirroring = Mirroring(folder, copy, scratch, pulse, label)
    caught_up = mirroring.run(finish)
    clean_up()
    os.set_blocking(channel, True)
    os.write(channel, " ".join(mirroring.notices).encode(errors="replace"))
    return 0 if caught_up else 1


if __name__ == "__main__":
    os._exit(main(Folder.open(Path(sys.argv[1])), Path(sys.argv[2]) if sys.argv[2:] else None, "".join(sys.argv[3:])))
