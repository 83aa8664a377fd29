"""Serves the static files of the console, a web page for trying queries.

They are the same for everyone and hold no data, so they need no caller.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from wowquery.errors import NotFound
from wowquery.http.responses import NO_SNIFF, NO_STORE, MethodNotAllowed, Response

CONSOLE_PATH = "/wow/console"

_MEDIA_TYPES = {"html": b"text/html", "css": b"text/css", "js": b"text/javascript", "svg": b"image/svg+xml"}
_CONTENT_SECURITY_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = (
    NO_SNIFF,
    NO_STORE,
    (b"content-security-policy", _CONTENT_SECURITY_POLICY),
    (b"referrer-policy", b"no-referrer"),
)


def is_console(path: str) -> bool:
    """Say whether a path is the console's page, or under it."""
    return path == CONSOLE_PATH or path.startswith(f"{CONSOLE_PATH}/")


def console_file(method: str, path: str) -> Response:
    """Answer a request for one of the console's files."""
    if method not in ("GET", "HEAD"):
        raise MethodNotAllowed("GET, HEAD")
    if response := console_responses().get(path):
        return response
    raise NotFound(f"the console has no file {path[:200]!r}")


@cache
def console_responses() -> Mapping[str, Response]:
    """Load each of the console's files as a response, by its path.

    Every address in them is relative, so they work under any prefix and behind any proxy.
    """
    found = {f"{CONSOLE_PATH}/": Response(307, [(b"location", b"../console")])}
    for file in files("wowquery.http").joinpath("static").iterdir():
        if media := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            headers = (b"content-type", media + b"; charset=utf-8"), *_HEADERS
            path = CONSOLE_PATH if file.name == "index.html" else f"{CONSOLE_PATH}/{file.name}"
            found[path] = Response(200, headers, file.read_bytes())
    return found
