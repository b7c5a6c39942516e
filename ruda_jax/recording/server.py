"""The loopback server that only its own page may talk to.

Every address starts with a secret. A request must also name this server as its Host, which defeats
DNS rebinding, and as its Origin if it changes anything, which defeats other pages in the browser.
"""

import hmac
import http.server
import importlib.resources
import json
import secrets
import select
import socketserver
import sys
import threading
from http import HTTPStatus

from ruda_jax.errors import UserError
from ruda_jax.recording.session import Conflict, Session
from ruda_jax.recording.take import BadMessage

_PAGE = importlib.resources.files("ruda_jax.recording") / "page"
_FILES = {
    "": ("index.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "icon.svg": ("icon.svg", "image/svg+xml"),
    **{name: (name, "text/javascript") for name in ("page.js", "camera.js", "dots.js", "link.js")},
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MOST_BYTES = {
    **dict.fromkeys(["attend", "trouble", "start", "finish"], 1 << 10),
    **{"points": 1 << 20, "check": 8 << 20, "frames": 16 << 20},
}
_POLL_S, _RELOAD_S = 0.1, 2


class Server(socketserver.ThreadingTCPServer):
    """Serves one `Session` at `url`. Port 0 is any free one."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # There it would let two programs share a port.
    request_queue_size = 32

    def __init__(self, session: Session, port: int = 0) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise UserError(f"--port={port} cannot be used ({error.strerror}). Drop it.") from None
        port = self.server_address[1]
        self.session, self.token, self.seat = session, secrets.token_urlsafe(18), threading.Lock()
        self.hosts = {f"127.0.0.1:{port}", f"localhost:{port}"}
        self.url = f"http://127.0.0.1:{port}/{self.token}/"

    def __enter__(self) -> "Server":
        threading.Thread(target=self.serve_forever, args=[_POLL_S], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # A tab may close at any moment.
            super().handle_error(request, client_address)  # type: ignore[arg-type]


class _Handler(http.server.BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        if (name := self._name()) is None:
            self._reply(HTTPStatus.FORBIDDEN, b"Open the address that ruda record printed.")
        elif name == "settings":
            self._reply(HTTPStatus.OK, json.dumps(self.server.session.settings).encode())
        elif name in _FILES:
            file, kind = _FILES[name]
            self._reply(HTTPStatus.OK, (_PAGE / file).read_bytes(), kind)
        else:
            self._reply(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        name, length = self._name(), self.headers.get("Content-Length", "")
        if name is None or "Origin" not in self.headers:
            self._reply(HTTPStatus.FORBIDDEN)
        elif name not in _MOST_BYTES:
            self._reply(HTTPStatus.NOT_FOUND)
        elif not length.isdecimal():
            self._reply(HTTPStatus.LENGTH_REQUIRED)
        elif len(length) > 10 or int(length) > _MOST_BYTES[name]:
            self._reply(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        elif len(body := self.rfile.read(int(length))) == int(length):
            self._attend() if name == "attend" else self._deliver(name, body)

    def _name(self) -> str | None:
        """What is asked for, or None if it is not our page that asks."""
        host = self.headers.get("Host")
        token, slash, name = self.path.removeprefix("/").partition("/")
        ours = (
            host in self.server.hosts
            and self.headers.get("Origin", f"http://{host}") == f"http://{host}"
            and hmac.compare_digest(token.encode(), self.server.token.encode())
        )
        return name if ours and slash else None

    def _deliver(self, name: str, body: bytes) -> None:
        session = self.server.session
        try:
            answer = session.receive(name, body)
        except BadMessage:
            self._reply(HTTPStatus.BAD_REQUEST)
        except Conflict:
            self._reply(HTTPStatus.CONFLICT)
        else:
            try:
                self._reply(HTTPStatus.OK, json.dumps(answer).encode())
            finally:
                session.answered()

    def _attend(self) -> None:
        """Stays open as long as the page does. Unlike a farewell, that also tells of a crash."""
        session = self.server.session
        if not self.server.seat.acquire(timeout=_RELOAD_S):
            return self._reply(HTTPStatus.CONFLICT)
        try:
            self._reply(HTTPStatus.OK, b"\n", whole=False)
            while not session.over.is_set():
                if select.select([self.connection], [], [], _POLL_S)[0]:
                    break
        finally:
            session.page_closed()
            self.server.seat.release()

    def _reply(
        self, status: HTTPStatus, body: bytes = b"", kind: str = "text/plain", whole: bool = True
    ) -> None:
        self.send_response(status)
        length = {"Content-Length": str(len(body))} if whole else {}
        for name, value in {**_HEADERS, **length, "Content-Type": f"{kind}; charset=utf-8"}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        """Nothing: each line would hold the secret."""
