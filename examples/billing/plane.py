"""The one plane that the routes and the subscription share. It reads `settings.toml`."""

from models import balances, customers, invoices, payments

from wowquery import QueryPlane

plane = QueryPlane([customers, invoices, payments, balances])
