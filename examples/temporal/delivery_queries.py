"""All that it takes to query the application's runs."""

import os

from worker import Delivery

from wowquery_temporal import workflows

address = os.environ.get("TEMPORAL_ADDRESS", "localhost:7233")
deliveries = workflows(
    address,
    Delivery,
    name="shop.delivery",
    tenant="Tenant",
    attributes={"Stage": str},
    task_queue="deliveries",
)
