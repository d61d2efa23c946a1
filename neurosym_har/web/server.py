"""The HTTP server: uvicorn on a loopback socket in a background thread, beside the worker."""

import gc
import secrets
import socket
import threading
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI
from nicegui import ui

from neurosym_har.errors import InputError
from neurosym_har.web.guard import AccessGuard
from neurosym_har.web.page import register_page
from neurosym_har.web.session import Session

_HOST = "127.0.0.1"
_FAVICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><rect width="16" height="16" rx="3" '
    'fill="#1f5fa8"/><path d="M2 8h3l2-5 2 10 2-5h3" fill="none" stroke="#fff" stroke-width="1.5"/></svg>'
)


def open_socket(port: int) -> socket.socket:
    """Listen on a loopback port, or on any free one if `port` is 0."""
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise InputError(f"--port {port}: {error.strerror}. Choose another, or omit it.") from None


def serve_session(session: Session, listener: socket.socket, on_ready: Callable[[str], object]) -> None:
    """Serve the page on `listener`, pass its URL to `on_ready`, and return on Ctrl-C."""
    port, token = listener.getsockname()[1], secrets.token_hex(24)
    app = FastAPI(openapi_url=None)
    register_page(session)
    ui.run_with(
        app,
        favicon=_FAVICON,
        language="en-US",
        tailwind=False,
        binding_refresh_interval=None,
        gzip_middleware_factory=None,
        reconnect_timeout=30,
        show_welcome_message=False,
    )
    config = uvicorn.Config(
        AccessGuard(app, port, token),
        log_level="warning",
        proxy_headers=False,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    gc.freeze()  # A full collection over torch's objects would delay an update.
    thread.start()
    session.worker.run_until_stopped(lambda: on_ready(f"http://{_HOST}:{port}/?token={token}"))
    server.should_exit = True
    thread.join()
