"""The one plane that the commands, the queries and the subscriptions share. It reads `settings.toml`."""

from models import balances, customers, invoices, payments

from wowquery import QueryPlane

plane = QueryPlane([customers, invoices, payments, balances])
