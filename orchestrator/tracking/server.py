"""MLflow's web application, served from this process: on a database, or as a relay to a tracking server."""

import logging
import os
import socket
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote
from wsgiref.types import WSGIApplication

from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

# Neither side gets the other's cookies or token.
_SENT = ("Accept", "Content-Type", "Range")
_RETURNED = ("Cache-Control", "Content-Disposition", "Content-Range", "Content-Type", "X-Content-Type-Options")
_RELAY_SECONDS = 120


def own(database: Path, artifacts: Path) -> WSGIApplication:
    # `mlflow server` configures the application by these. The command itself would open a port that has no gate.
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = f"sqlite:///{database}"
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = artifacts.as_uri()
    # Unlike the default server, the Flask application has no assistant that runs commands.
    from mlflow.server import app, handlers

    handlers.initialize_backend_stores()
    return app


def relay(uri: str, experiment: str) -> WSGIApplication | None:
    """Pass requests on with the credentials of MLflow's client. None if the server does not answer to those.

    Only a page from the interface's own address can set the view that the browser keeps for it.
    """
    from mlflow.exceptions import MlflowException
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    def ask(endpoint: str, method: str = "GET", **options: Any) -> Any:
        return http_request(get_default_host_creds(uri), endpoint, method, retry_codes=(), **options)

    @Request.application
    def application(request: Request) -> Response:
        endpoint = f"{quote(request.path)}?{request.query_string.decode(errors='replace')}"
        sent = {name: request.headers[name] for name in _SENT if name in request.headers}
        try:
            answer = ask(
                endpoint,
                request.method,
                extra_headers=sent,
                data=request.get_data(),
                stream=True,
                timeout=_RELAY_SECONDS,
            )
        except MlflowException:
            # Its message would quote the password.
            return Response("The tracking server did not answer.\n", 502)
        returned = {name: answer.headers[name] for name in _RETURNED if name in answer.headers}
        response = Response(answer.iter_content(2**16), answer.status_code, returned)
        response.call_on_close(answer.close)
        return response

    try:
        # A server's pages and its API may lie behind different doors.
        probes = ("/", f"/ajax-api/2.0/mlflow/experiments/get?experiment_id={quote(experiment)}")
        return application if all(ask(probe, allow_redirects=False).status_code == 200 for probe in probes) else None
    except MlflowException:
        return None


@contextmanager
def serving(listener: socket.socket, application: WSGIApplication) -> Iterator[None]:
    # A line for each request, and MLflow's notes to its own developers, would bury the address.
    warnings.simplefilter("ignore")
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    host, port = listener.getsockname()
    server = make_server(host, port, application, threaded=True, fd=listener.fileno())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
