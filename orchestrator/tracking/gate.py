"""A WSGI wrapper that admits only requests with a token, which a browser trades for a cookie."""

import hmac
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.utils import redirect
from werkzeug.wrappers import Request, Response

_LANDING = "/open-sweep"
_REFUSAL = "Open the whole address that `ui` printed, with its token.\n"


class Gate:
    def __init__(self, application: WSGIApplication, token: str, landing: str) -> None:
        """`landing` is the page that a browser gets first."""
        self.application, self.token, self.landing = application, token, landing

    def _is_token(self, offered: str | None) -> bool:
        return hmac.compare_digest((offered or "").encode(errors="replace"), self.token.encode())

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ, populate_request=False, shallow=True)
        # The ports of a host share their cookies. This is the port as the browser sees it, through any tunnel.
        port = request.host.rpartition(":")[2]
        cookie = f"sweep-ui-{port if port.isdecimal() else 80}"
        # A page on another port, which may be another user's, gets the cookie attached to its requests too.
        own_page = request.origin in (None, f"http://{request.host}")
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.path == "/" and self._is_token(request.args.get("token")):
            response = redirect(_LANDING)
            response.set_cookie(cookie, self.token, httponly=True, samesite="Lax")
        elif self._is_token(bearer) or (own_page and any(map(self._is_token, request.cookies.getlist(cookie)))):
            if request.path != _LANDING:
                return self.application(environ, start_response)
            response = Response(self.landing, mimetype="text/html")
        else:
            response = Response(_REFUSAL, 403)
        return response(environ, start_response)
