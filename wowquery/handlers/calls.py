"""One call of a handler, on its thread."""

from collections.abc import Mapping
from typing import Any

from wowquery.errors import HandlerFailed
from wowquery.handlers.failures import raised
from wowquery.model.named_queries.guard import Seclusion
from wowquery.model.named_queries.hidden_values import misuse_in
from wowquery.model.named_queries.registry import NamedQuery
from wowquery.model.value_errors import Refusal


def call(
    what: str, query: NamedQuery, subject: object, args: Mapping[str, Any], sees_secrets: bool, revealed: bool
) -> bytes | HandlerFailed:
    """The reply's JSON, masked for a reader who is `revealed` or not.

    A failure has no cause if the handler saw secrets, as causes are logged.
    """
    seclusion, cause = Seclusion(what), None
    try:
        with seclusion:
            reply = query.function(subject, **args) if query.takes_subject else query.function(**args)
            json = query.reply.encode(reply, revealed)
        if seclusion.breach is None:
            return query.reply.masked(json, revealed, by_key=sees_secrets)
        message = seclusion.breach
    except Refusal as refusal:
        message = f"{what} gave what its return type does not allow: {refusal.beneath('reply')}"
    except BaseException as error:
        message, cause = seclusion.breach or f"{what} {misuse_in(error) or raised(error)}", error
    failure = HandlerFailed(message)
    failure.__cause__ = None if sees_secrets or query.parameters.sensitive else cause
    return failure
