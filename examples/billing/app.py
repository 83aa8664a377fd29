"""The application: its own routes, and the plane's query routes under `/query`."""

import commands
import forgetting
import queries
import subscriptions  # noqa: F401 - importing it declares the mailer
from auth import caller_of
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from plane import plane

from wowquery import WowError

app = FastAPI(title="Billing", lifespan=plane.lifespan)
app.include_router(commands.router)
app.include_router(forgetting.router)
app.include_router(queries.router)
app.mount("/query", plane.asgi(caller=caller_of))


@app.exception_handler(WowError)
async def refused(_: Request, error: WowError) -> JSONResponse:
    if error.status >= 500:
        raise error
    return JSONResponse({"code": error.code, "detail": str(error)}, error.status)
