"""A shop that writes its own commands, and mounts its queries."""

from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from orders import Order, Paid, Placed, orders

from wowquery import Caller, QueryPlane, Snapshot, WowError

# These stand for the application's own sessions.
SESSIONS = {"Bearer ann": ("acme", "ann"), "Bearer bob": ("acme", "bob")}


def signed_in(request: Request) -> Caller:
    session = SESSIONS.get(request.headers.get("Authorization", ""))
    if session is None:
        raise HTTPException(401, "sign in first")
    tenant, user = session
    return Caller(tenant=tenant, owner=user, subject=user)


Customer = Annotated[Caller, Depends(signed_in)]

plane = QueryPlane([orders])
app = FastAPI(lifespan=plane.lifespan)
app.mount("/query", plane.asgi(caller=signed_in))


@app.exception_handler(WowError)
async def refused(_: Request, error: WowError) -> JSONResponse:
    if error.status >= 500:
        raise error
    return JSONResponse({"code": error.code}, error.status)


@app.put("/orders/{id}", status_code=201)
async def place(id: str, placed: Placed, caller: Customer) -> dict[str, int]:
    receipt = await plane.append(
        orders, id, [placed], tenant=caller.tenant, owner=caller.owner, expected_version=0
    )
    return {"version": receipt.version}


@app.post("/orders/{id}/payment")
async def pay(id: str, caller: Customer) -> dict[str, int]:
    def decide(order: Snapshot[Order] | None) -> list[Paid]:
        # A command decides on the real state, which a reader would mask. `execute` checks no owner.
        if order is None or order.owner_id != caller.owner:
            raise HTTPException(404, "there is no such order")
        if order.state.status != "OPEN":
            raise HTTPException(409, "it has been paid")
        return [Paid()]

    receipt = await plane.execute(orders, id, decide, tenant=caller.tenant)
    assert receipt is not None
    return {"version": receipt.version}
