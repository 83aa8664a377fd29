"""Says which tenant a request is for, from a signed token. `python auth.py TENANT` prints such a token."""

import os
import sys
from base64 import urlsafe_b64encode
from datetime import UTC, datetime, timedelta
from typing import Annotated

import jwt
from fastapi import Depends, HTTPException, Request

from wowquery import Caller

SECRET = os.environ.get("BILLING_SECRET", "")
if len(SECRET) < 32:
    sys.exit("set BILLING_SECRET to 32 or more random characters: it signs the tokens")
KEY = jwt.PyJWK({"kty": "oct", "alg": "HS256", "k": urlsafe_b64encode(SECRET.encode()).decode()})


def token_for(tenant: str) -> str:
    return jwt.encode({"tenant": tenant, "exp": datetime.now(UTC) + timedelta(hours=8)}, KEY)


def caller_of(request: Request) -> Caller:
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    try:
        claims = jwt.decode(token, KEY, ["HS256"], options={"require": ["tenant", "exp"]})
    except jwt.InvalidTokenError:
        raise HTTPException(401, "send a valid bearer token", {"WWW-Authenticate": "Bearer"}) from None
    return Caller(tenant=claims["tenant"])


SignedIn = Annotated[Caller, Depends(caller_of)]

if __name__ == "__main__":
    print(token_for(sys.argv[1]) if len(sys.argv) == 2 else sys.exit("usage: python auth.py TENANT"))
