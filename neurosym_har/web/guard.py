"""ASGI middleware that admits only same-origin requests which carry the server's token."""

import secrets
from urllib.parse import parse_qs

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

_RESPONSE_HEADERS = [
    # Vue compiles its templates at run time, which needs inline scripts and eval.
    (
        b"content-security-policy",
        b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'",
    ),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


class AccessGuard:
    """Refuses a request or websocket with a foreign `Host`, a foreign `Origin` or no valid token.

    The token is accepted as `?token=` or as the first path segment. The application is mounted below that
    segment, so every URL that the page generates has it. A cookie would also be sent to other local ports.

    Args:
        app: The guarded application.
        port: The loopback port on which it is served.
        token: The secret of the printed URL.
    """

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self.app, self._token = app, token
        port_suffix = "" if port == 80 else f":{port}"
        self._hosts = {f"{name}{port_suffix}" for name in ("127.0.0.1", "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if reason := self._find_refusal_reason(scope):
            is_http = scope["type"] == "http"
            response = PlainTextResponse(reason, 403) if is_http else WebSocketClose(1008, reason)
            return await response(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), *_RESPONSE_HEADERS]}
            await send(message)

        root_path = f"/{self._token}"
        path = root_path + scope["path"].removeprefix(root_path)
        return await self.app({**scope, "root_path": root_path, "path": path}, receive, send_with_headers)

    def _find_refusal_reason(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        if (host := headers.get("host")) not in self._hosts:
            return "The Host header is not this server's loopback address. Open the printed URL."
        if headers.get("origin") not in (None, f"http://{host}"):
            return "The Origin header is not this server's. Open the printed URL."
        query = parse_qs(scope["query_string"].decode("latin-1"))
        candidates = [*query.get("token", ()), *scope["path"].split("/")[1:2]]
        if not any(secrets.compare_digest(text.encode(), self._token.encode()) for text in candidates):
            return "The token is missing or wrong. Open the URL that `neurosym-har workbench` printed."
        return None
