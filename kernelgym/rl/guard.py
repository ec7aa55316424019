"""What a request must pass before its body is parsed. The service executes code, so this is its door."""

import ipaddress
import secrets

from starlette.datastructures import URL, Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 32 << 20
_PUBLIC = ("/health", "/docs", "/openapi.json")
_TOO_LARGE = f"the body is over the limit of {MAX_BODY_BYTES >> 20} MiB; send smaller batches"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._expected = f"Bearer {token}".encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            status, detail = refusal
            headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            await JSONResponse({"detail": detail}, status, headers)(scope, receive, send)
            return
        received = 0

        async def receive_bounded() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:  # a chunked body states no length
                raise HTTPException(413, _TOO_LARGE)
            return message

        await self._app(scope, receive_bounded, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        if self._expected:
            given = headers.get("authorization", "").encode("latin-1")
            if scope["path"] not in _PUBLIC and not secrets.compare_digest(given, self._expected):
                return 401, "the token is missing or wrong"
        else:
            # Any web page can make a browser call loopback, directly or under a name that it controls.
            places = (f"//{headers.get('host', 'localhost')}", headers.get("origin", "//localhost"))
            if not all(map(_names_loopback, places)):
                return 403, "without a token, only requests to and from loopback are served"
        length = headers.get("content-length", "")
        return (413, _TOO_LARGE) if length.isdigit() and int(length) > MAX_BODY_BYTES else None


def _names_loopback(url: str) -> bool:
    try:
        return is_loopback(URL(url).hostname or "")
    except ValueError:
        return False
