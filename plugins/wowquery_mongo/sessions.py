"""Marks a store's sessions, so that any process can find their transactions in the server."""

from hashlib import blake2b
from typing import Any

from bson import UUID_SUBTYPE, Binary
from pymongo.asynchronous.client_session import AsyncClientSession

_LENGTH = 6


class SessionTag:
    """The first bytes of a session's id, since the server shows little else of an idle transaction."""

    def __init__(self, database: str, prefix: str) -> None:
        self._bytes = blake2b(repr((database, prefix)).encode(), digest_size=_LENGTH).digest()

    def put_on(self, session: AsyncClientSession) -> None:
        _begin_id_with(session, self._bytes)

    def take_off(self, session: AsyncClientSession) -> None:
        """Before the driver gets the id back, and gives it to a transaction of the application's."""
        _begin_id_with(session, bytes(_LENGTH))

    def is_on(self, session_id: bytes) -> bool:
        return session_id.startswith(self._bytes)


def _begin_id_with(session: AsyncClientSession, start: bytes) -> None:
    sent: Any = session.session_id
    sent["id"] = Binary(start + sent["id"][_LENGTH:], UUID_SUBTYPE)
