"""The job of `--estimate`: `python -m orchestrator.programs.probe_job DIR`."""

import sys
from pathlib import Path

from orchestrator.lifecycle import probe
from orchestrator.store.folder import Folder
from orchestrator.system import processes

if __name__ == "__main__":
    folder = Folder.open(Path(sys.argv[1]))
    with processes.catching_signals() as signals:
        probe.run_slots(folder, probe.Request.model_validate_json(probe.request_path(folder).read_bytes()), signals)
