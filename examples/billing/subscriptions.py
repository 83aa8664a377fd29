"""What follows from a payment. A commit may be delivered again, so the handler is safe to repeat."""

import shutil
from email.message import EmailMessage
from hashlib import sha256
from pathlib import Path

from models import Received, customers, payments
from plane import plane

from wowquery import Committed

OUTBOX = Path("outbox")


# A plain function runs on a thread, so it may block on files or on a mail server.
@plane.subscribe("mailer", [payments, customers], erasures=True)
def mail(commit: Committed) -> None:
    """Write one e-mail for each payment, and delete those of a customer who is erased."""
    match commit.events:
        case [Received() as received]:
            write_email(commit.tenant, commit.id, received)
        case [] if commit.erased and commit.model == customers.name:
            if (folder := folder_of(commit.tenant, commit.id)).exists():
                shutil.rmtree(folder)


def write_email(tenant: str, payment_id: str, received: Received) -> None:
    customer = plane.blocking().load(customers, received.customer_id, tenant=tenant)
    if customer is None:
        return
    message = EmailMessage()
    message["To"], message["Subject"] = customer.state.email, "Thank you for your payment"
    message.set_content(f"We have received {received.amount} for invoice {received.invoice_id}.")
    folder = folder_of(tenant, received.customer_id)
    folder.mkdir(parents=True, exist_ok=True)
    # The file is named for the payment, so a second delivery writes the same file and not a second one.
    (folder / f"{file_name(payment_id)}.eml").write_bytes(bytes(message))


def folder_of(tenant: str, customer_id: str) -> Path:
    return OUTBOX / file_name(tenant) / file_name(customer_id)


def file_name(id: str) -> str:
    """A digest, since an id is any text that a client chose, such as `..`."""
    return sha256(id.encode()).hexdigest()[:32]
