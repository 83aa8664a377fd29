"""The settings under `wow.http`: request size, bearer tokens and the console."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

from wowquery.settings.properties import ByteSize, Doc, Positive, Properties, TextOrFalse
from wowquery.settings.secrets import Secret, Url

_EDITED_BY_USERS = {"user_metadata", "unsafe_metadata"}
"""Where Supabase, Auth0 and Clerk keep what users may write about themselves."""


class ClaimsProperties(Properties):
    """`wow.http.jwt.claims`: the claims that make a caller. A dot in a name leads into a nested claim."""

    tenant: Annotated[str | None, Doc("The claim that holds the caller's tenant.")] = "tenant"
    owner: Annotated[
        TextOrFalse | None,
        Doc(
            "The claim that holds the caller's owner id. Unset: it sees what its subject owns, and what "
            "nobody does. `false`: it sees every owner's."
        ),
    ] = None
    space: Annotated[str | None, Doc("The claim that holds the caller's space. Unset: it is in all.")] = None
    subject: Annotated[str | None, Doc("The claim that says who the caller is.")] = "sub"
    cross_scope: Annotated[str | None, Doc("The claim that, when true, allows `Wow-Scope`.")] = None
    reveal: Annotated[str | None, Doc("The claim that, when true, unmasks `display` values.")] = None

    def named(self) -> dict[str, str]:
        """The claims that are read, by the member of a `Caller` that each gives."""
        return {member: claim for member, claim in asdict(self).items() if claim}

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """Refuse a claim that users can edit themselves."""
        for member, claim in self.named().items():
            if edited := _EDITED_BY_USERS.intersection(re.split("[./]", claim)):
                reason = f"users can edit their own {min(edited)}, and so would choose what they see"
                yield member.replace("_", "-"), f"{reason}: name a claim that only the issuer sets"


class JwtProperties(Properties):
    """`wow.http.jwt`: how bearer tokens are verified, and how their claims make a caller."""

    key: Annotated[Secret | None, Doc("The shared secret or PEM public key that verifies tokens.")] = None
    jwks_url: Annotated[Url | None, Doc("Where the issuer publishes its keys, in place of `key`.")] = None
    algorithms: Annotated[tuple[str, ...], Doc("The signatures that are accepted, such as `RS256`.")] = ()
    issuer: Annotated[str | None, Doc("The `iss` that a token must have.")] = None
    audience: Annotated[str | None, Doc("The `aud` that a token must have, or else its `client_id`.")] = None
    claims: ClaimsProperties = ClaimsProperties()

    @property
    def configured(self) -> bool:
        """Whether there is a key, or a URL of keys, to verify tokens with."""
        return self.key is not None or self.jwks_url is not None

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """Refuse settings with which tokens cannot be verified, or unsigned ones would pass."""
        if self.key and self.jwks_url:
            yield "jwks-url", "`key` is set too: keep one of them"
        if self.configured and not self.algorithms:
            yield "algorithms", 'name the signatures to accept, such as ["RS256"]'
        if not self.configured and self != JwtProperties():
            yield "key", "tokens cannot be verified without it: set it or `jwks-url`"
        if any(algorithm.lower() == "none" for algorithm in self.algorithms):
            yield "algorithms", "`none` would accept unsigned tokens: remove it"


class ConsoleProperties(Properties):
    """`wow.http.console`: the query console for browsers."""

    enabled: Annotated[bool, Doc("Whether the console is served at `/wow/console`.")] = False


class HttpProperties(Properties):
    """`wow.http`: the settings of the HTTP routes."""

    max_body_size: Annotated[ByteSize, Positive, Doc("The largest request body.")] = ByteSize(256 * 1024)
    jwt: JwtProperties = JwtProperties()
    console: ConsoleProperties = ConsoleProperties()
