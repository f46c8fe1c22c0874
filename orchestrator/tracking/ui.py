"""`ui`: MLflow's interface on the runs of one or more sweeps, for the user who started it alone."""

import html
import logging
import os
import secrets
import shutil
import socket
import sqlite3
import sys
import webbrowser
from contextlib import ExitStack
from pathlib import Path

from orchestrator.errors import Halt, Refusal
from orchestrator.store.journal import Reader
from orchestrator.system import processes
from orchestrator.tracking import address, server, shown, view
from orchestrator.tracking.database import Databases, local_scratch
from orchestrator.tracking.gate import Gate
from trainables.runtime.files import write_text

_HOST = "127.0.0.1"


def serve(readers: list[Reader], port: int, browse: bool) -> int:
    with processes.catching_signals() as signals, ExitStack() as stack:
        # The port is held from here on, so that nobody else can take it and be sent the token.
        listener = stack.enter_context(_listen(port))
        scratch = local_scratch(f"u{os.getpid()}")
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        address.prepare_environment(scratch)
        # MLflow narrates its migrations.
        logging.disable(logging.INFO)
        folder, plans, notes = readers[0].folder, [reader.state.plan for reader in readers], None
        uri, mirrored = plans[0].spec.tracking.uri or "", folder.mirrored()
        if len(readers) == 1 and uri.startswith("http") and "experiment" in mirrored:
            experiment, sweep = mirrored["experiment"], mirrored.get("sweep", folder.id)
            url = f"{uri.replace('***@', '').rstrip('/')}/{view.fragment(sweep, experiment)}"
            print(f"The runs are on the tracking server:\n{url}")
            application = server.relay(address.full_uri(plans[0], folder) or uri, experiment)
            if application is None:
                # A browser may have a way in that this command lacks, such as a site's sign-on.
                if browse and _has_screen():
                    webbrowser.open(url)
                return 0
            print("The address below shows them too, and keeps its columns through a reload.")
        else:
            # MLflow gets a path that is safe in a URI, whatever the folder is called.
            database, sweep = scratch / "mlflow.db", None
            try:
                experiment, notes = shown.fill(database, readers, Databases(scratch), stack)
            except (sqlite3.Error, OSError) as error:
                raise Halt(f"cannot open {folder.database}: {error}") from error
            application = server.own(database, folder.artifacts)
        token, port = secrets.token_hex(24), listener.getsockname()[1]
        with server.serving(listener, Gate(application, token, view.landing(plans, experiment, sweep))):
            if notes:
                notes.start()
            url = f"http://{_HOST}:{port}/?token={token}"
            _announce(url, port)
            if browse and _has_screen():
                _browse(url, scratch)
            while not signals:
                signals.sleep(1)
                if notes:
                    notes.save()
    return 0


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise Refusal(f"cannot listen on port {port} ({error}): leave --port out to get a free one") from error


def _has_screen() -> bool:
    return "SSH_CONNECTION" not in os.environ and (
        sys.platform == "darwin" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ))
    )


def _announce(url: str, port: int) -> None:
    if "SSH_CONNECTION" in os.environ or "SLURM_JOB_ID" in os.environ:
        print(
            "On your own machine, first run:\n"
            f"  ssh -N -L {port}:{_HOST}:{port} {processes.user_name()}@{socket.gethostname()}"
        )
    print(f"MLflow is at this address, whose token gives full access:\n{url}\nCtrl-C stops it.", flush=True)


def _browse(url: str, scratch: Path) -> None:
    """By way of a private file, since every user can read the browser's command line."""
    page = scratch / "open.html"
    write_text(page, f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">', 0o600)
    webbrowser.open(page.as_uri())
