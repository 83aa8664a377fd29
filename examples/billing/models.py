"""The three aggregate types, and the projection of each customer's balance.

All of a tenant's users share its data, so no model has owners. Personal data is in a customer, and in the
name on its invoices. All else holds only the customer's id, so forgetting it leaves the books whole.
"""

from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from wowquery import AggregateType, Index, Projection, Ref, Sensitive, Snapshot, Unique

CustomerId = Annotated[str, Ref("billing.customer")]


@dataclass(frozen=True)
class Customer:
    name: Annotated[str, Index()]
    email: Annotated[str, Unique(ignore_case=True), Sensitive(keep_prefix=2)]


@dataclass(frozen=True)
class Registered:
    name: str
    email: str


def evolve_customer(customer: Customer | None, event: Registered) -> Customer:
    return Customer(event.name, event.email)


customers = AggregateType(
    "billing.customer", state=Customer, events=[Registered], evolve=evolve_customer, ownership="none"
)


@dataclass(frozen=True)
class Invoice:
    series: str
    number: int
    customer_id: CustomerId
    billed_to: str
    total: Decimal
    due: date
    paid: Decimal = Decimal(0)
    status: Annotated[Literal["OPEN", "PAID"], Index(then=["state.due"])] = "OPEN"


@dataclass(frozen=True)
class Issued:
    series: str
    number: int
    customer_id: str
    billed_to: str
    total: Decimal
    due: date


@dataclass(frozen=True)
class PaymentApplied:
    payment_id: str
    amount: Decimal


def evolve_invoice(invoice: Invoice | None, event: Issued | PaymentApplied) -> Invoice:
    if isinstance(event, Issued):
        return Invoice(event.series, event.number, event.customer_id, event.billed_to, event.total, event.due)
    if invoice is None:
        raise ValueError("an invoice is issued first")
    paid = invoice.paid + event.amount
    return replace(invoice, paid=paid, status="PAID" if paid >= invoice.total else "OPEN")


invoices = AggregateType(
    "billing.invoice",
    state=Invoice,
    events=[Issued, PaymentApplied],
    evolve=evolve_invoice,
    ownership="none",
    unique=[["state.series", "state.number"]],
)


@dataclass(frozen=True)
class Payment:
    customer_id: CustomerId
    invoice_id: Annotated[str, Ref("billing.invoice")]
    amount: Decimal


@dataclass(frozen=True)
class Received:
    customer_id: str
    invoice_id: str
    amount: Decimal


def evolve_payment(payment: Payment | None, event: Received) -> Payment:
    return Payment(event.customer_id, event.invoice_id, event.amount)


payments = AggregateType(
    "billing.payment", state=Payment, events=[Received], evolve=evolve_payment, ownership="none"
)


@dataclass(frozen=True)
class Balance:
    """What a customer owes."""

    customer_id: CustomerId
    owed: Annotated[Decimal, Index()]


def balance_key(event: object, source: Snapshot[Invoice | Payment]) -> str | None:
    """The id of the balance that an event changes, if it changes one."""
    return source.state.customer_id if isinstance(event, Issued | Received) else None


def evolve_balance(
    balance: Balance | None, event: Issued | Received, source: Snapshot[Invoice | Payment]
) -> Balance:
    change = event.total if isinstance(event, Issued) else -event.amount
    return Balance(event.customer_id, change + (balance.owed if balance else 0))


balances = Projection(
    "billing.balance", state=Balance, sources=[invoices, payments], key=balance_key, evolve=evolve_balance
)
