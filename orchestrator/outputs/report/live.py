"""Keep the report current while a sweep runs."""

import logging
import time

from orchestrator.store.journal import Reader

# The report takes at most this share of one core.
_LEAST_SECONDS, _SHARE = 20, 1 / 30
log = logging.getLogger(__name__)


class LiveReport:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        # An earlier report gives a verdict that no longer stands. A short new sweep needs only its final one.
        self.due = time.monotonic() + (0 if reader.folder.report.exists() else _LEAST_SECONDS)
        self.shown: float | None = None

    def is_due(self) -> bool:
        state = self.reader.refresh()
        return state.wants_to_run and state.updated != self.shown and time.monotonic() >= self.due

    def write(self) -> None:
        """A report that cannot be written holds nothing up. The driver says why at the sweep's end."""
        started, self.shown = time.process_time(), self.reader.state.updated
        try:
            # It takes a while to import, which a short sweep is spared.
            from orchestrator.outputs.report.build import write_report

            write_report(self.reader.folder, self.reader.state, live=True)
            # If the sweep ended meanwhile, this one may have replaced the driver's last.
            if not (state := self.reader.refresh()).wants_to_run:
                write_report(self.reader.folder, state, live=False)
        except Exception:
            log.exception("cannot write %s", self.reader.folder.report)
        self.due = time.monotonic() + max(_LEAST_SECONDS, (time.process_time() - started) / _SHARE)
