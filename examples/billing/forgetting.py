"""The routes that remove data. If one fails half-way, sending it again finishes the work."""

import asyncio
from dataclasses import replace

from auth import SignedIn
from fastapi import APIRouter
from models import Issued, PaymentApplied, customers, invoices
from plane import plane

from wowquery import F

router = APIRouter()


@router.delete("/customers/{id}", status_code=204)
async def forget_customer(id: str, caller: SignedIn) -> None:
    """Erases the customer. Its invoices have to be kept, so only the name is taken out of them."""
    await plane.erase(customers, id, tenant=caller.tenant)  # First, so that it gets no further invoice.
    kept = plane.api.of(caller).strong().snapshots(invoices).stream(F.state.customer_id == id)
    ids = [invoice.aggregate_id async for invoice in kept]
    # All at once, so that the customer's balance is folded again once and not for each.
    await asyncio.gather(*(plane.redact(invoices, it, without_name, tenant=caller.tenant) for it in ids))


def without_name(event: Issued | PaymentApplied) -> Issued | PaymentApplied:
    return replace(event, billed_to="(forgotten)") if isinstance(event, Issued) else event


@router.delete("/account", status_code=204)
async def close_account(caller: SignedIn) -> None:
    """Erases all that the caller's tenant has."""
    await plane.erase_tenant(caller.tenant)
