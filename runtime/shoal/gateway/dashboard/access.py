"""Who may ask what: programs send the token, and people exchange it for a cookie.

Browsers send a host's cookies to all its ports, so whatever else listens there may see ours. The
cookie is therefore not the token, and opens only the page: it cannot submit a job.
"""

from __future__ import annotations

import base64
import hashlib
import re
import secrets
import time
from collections.abc import Callable
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from shoal.wire.credentials import ENCRYPTION_VARIABLE, Credentials
from shoal.wire.sockets import stays_on_machine

HEALTH_PATHS = ("/healthz", "/api/gcs_healthz")

_PAGE_PREFIXES = ("/static/", "/ui/")
# Another site cannot add a header without a preflight, which is always refused.
_OWN_PAGE_HEADER = "X-Shoal-Page"
_SESSION_S = 12 * 3600
_MAX_SESSIONS = 1000
_MAX_FORM_BYTES = 8192

_SIGN_IN = files(__package__).joinpath("sign_in.html").read_text(encoding="utf-8")
# It can load no style sheet, since those are behind the token too.
_SIGN_IN_STYLE = re.split("</?style>", _SIGN_IN)[1]
_SIGN_IN_STYLE_HASH = base64.b64encode(hashlib.sha256(_SIGN_IN_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{_SIGN_IN_STYLE_HASH}'; "
        "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Server": "Shoal",
    "X-Content-Type-Options": "nosniff",
}


class Access:
    def __init__(
        self, credentials: Credentials, on_proven: Callable[[web.Request], object]
    ) -> None:
        self._on_proven = on_proven
        self._tokens = credentials.tokens
        self._encrypts = credentials.encrypts
        # When each ends, and the token that it was given for. Oldest first.
        self._sessions: dict[str, tuple[float, str]] = {}

    def install(self, app: web.Application) -> None:
        app.middlewares.append(self._guard)
        app.on_response_prepare.append(_add_headers)
        app.router.add_post("/", self._sign_in)
        app.router.add_post("/ui/sign-out", self._sign_out)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        path, reads = request.path, request.method in ("GET", "HEAD")
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if path in HEALTH_PATHS:
            return await handler(request)
        if self._encrypts and not request.secure and not _is_from_this_machine(request):
            raise _must_encrypt(request)
        if path == "/" and request.method == "POST":
            return await handler(request)
        if scheme.lower() == "bearer" and self._is_token(token):
            self._on_proven(request)
            return await handler(request)
        # Another site's link may lead to the page, but to none of the routes behind it.
        is_foreign = request.headers.get("Sec-Fetch-Site") == "cross-site"
        is_of_page = path == "/" or (path.startswith(_PAGE_PREFIXES) and not is_foreign)
        if is_of_page and self._has_session(request):
            self._on_proven(request)
            if reads or _OWN_PAGE_HEADER in request.headers:
                return await handler(request)
            raise web.HTTPForbidden(text="Only the dashboard's own page can ask for this.")
        if path == "/":
            return _form()
        raise web.HTTPUnauthorized(
            text="Send the cluster's token, which `shoal token` prints, as the header "
            "`Authorization: Bearer TOKEN`.",
            headers={"WWW-Authenticate": "Bearer"},
        )

    def _is_token(self, given: object) -> bool:
        return isinstance(given, str) and self._tokens.accepts(given.strip())

    def _has_session(self, request: web.Request) -> bool:
        ends_at, token = self._sessions.get(_session_of(request), (0, ""))
        return ends_at > time.monotonic() and self._is_token(token)

    async def _sign_in(self, request: web.Request) -> web.Response:
        form = {}
        if request.content_type == "application/x-www-form-urlencoded":
            try:
                form = dict(await request.clone(client_max_size=_MAX_FORM_BYTES).post())
            except (ValueError, LookupError):  # not text in the encoding that it names
                pass
        if not self._is_token(token := form.get("token")):
            return _form("That is not this cluster's token.")
        session = secrets.token_urlsafe(32)
        self._sessions[session] = time.monotonic() + _SESSION_S, str(token)
        if len(self._sessions) > _MAX_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        response = web.Response(status=303, headers={"Location": "./"})
        response.set_cookie(
            _cookie_name(request),
            session,
            httponly=True,
            samesite="Lax",  # or a link from another site would find its reader signed out
            secure=request.secure or request.headers.get("X-Forwarded-Proto") == "https",
        )
        return response

    async def _sign_out(self, request: web.Request) -> web.Response:
        self._sessions.pop(_session_of(request), None)
        response = web.json_response({})
        response.del_cookie(_cookie_name(request))
        return response


def _is_from_this_machine(request: web.Request) -> bool:
    sock = request.get_extra_info("socket")
    return sock is not None and stays_on_machine(sock)


def _must_encrypt(request: web.Request) -> web.HTTPException:
    """Also for a browser, which must not be asked to type the token here."""
    text = (
        "Plain HTTP from another machine is refused, since anyone on the way could read the token. "
        "Use https:// on this same port (`shoal token --authority` prints the certificate to "
        "trust), or Shoal's own commands and JobSubmissionClient, which encrypt by themselves, or "
        "a tunnel to this machine's loopback address, such as `shoal connect` or `kubectl "
        "port-forward`. If a service mesh encrypts this traffic, start the cluster with "
        f"{ENCRYPTION_VARIABLE}=off."
    )
    if "Authorization" in request.headers:
        text += " The token in this request has crossed the network unencrypted: rotate it."
    return web.HTTPUpgradeRequired(text=text, headers={"Upgrade": "TLS/1.3, HTTP/1.1"})


def _cookie_name(request: web.Request) -> str:
    """Two clusters that are forwarded to one machine differ only in their ports."""
    port = re.search(r":([0-9]+)$", request.host)
    return f"shoal-session-{port[1]}" if port else "shoal-session"


def _session_of(request: web.Request) -> str:
    return request.cookies.get(_cookie_name(request), "")


def _form(problem: str = "") -> web.Response:
    return web.Response(
        status=401,
        text=_SIGN_IN.replace("{problem}", problem),
        content_type="text/html",
        headers={"WWW-Authenticate": "Bearer"},
    )


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
