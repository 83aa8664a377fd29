"""Models, planes and runs for the tests of Temporal."""

import asyncio
import time
from datetime import timedelta

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from tests.planes import plane_for
from tests.plugins.temporal.shop import Order
from wowquery import Caller
from wowquery_temporal import workflows

QUEUE = "shop"
QUICK = {"interval": timedelta(milliseconds=20), "overlap": timedelta(milliseconds=500)}


def orders_of(client, cls=Order, **options):
    declared = {"tenant": "Tenant", "owner": "Owner", "space": "Team", "attributes": {"Stage": str}}
    return workflows(client, cls, **{"name": "shop.order", "task_queue": QUEUE} | declared | QUICK | options)


def plane_of(*models, url="memory://", query=None, **wow):
    query = {"watch": {"poll-interval": "20ms"}} | (query or {})
    return plane_for(models, stores={"main": {"url": url}}, query=query, **wow)


def keywords(**values):
    pairs = [SearchAttributePair(SearchAttributeKey.for_keyword(name), it) for name, it in values.items()]
    return TypedSearchAttributes(pairs)


async def eventually(read, expected, seconds=20):
    deadline = time.monotonic() + seconds
    while (found := await read()) != expected and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    assert found == expected, found


async def delete(client, id):
    """As Temporal does when a run's retention ends."""
    run = WorkflowExecution(workflow_id=id)
    request = DeleteWorkflowExecutionRequest(namespace=client.namespace, workflow_execution=run)
    await client.workflow_service.delete_workflow_execution(request)


class Shop:
    """A plane with one model, used as one tenant. An id gets the tenant before it, as Temporal shares ids."""

    def __init__(self, client, tenant, /, cls=Order, settings=None, **options):
        self.client, self.tenant = client, tenant
        self.model = orders_of(client, cls, **options)
        self.plane = plane_of(self.model, **settings or {})

    async def __aenter__(self):
        await self.plane.open()
        self.reader = self.reader_of()
        self.rows = self.reader.snapshots(self.model)
        return self

    async def __aexit__(self, *_):
        await self.plane.close()

    def id(self, name):
        return f"{self.tenant}-{name}"

    def reader_of(self, **caller):
        return self.plane.api.of(Caller(**{"tenant": self.tenant} | caller))

    def start(self, name, args=None, **options):
        return self.plane.start(self.model, self.id(name), args, **{"tenant": self.tenant} | options)

    def signal(self, name, signal, args=None, **options):
        return self.plane.signal(self.model, self.id(name), signal, args, **{"tenant": self.tenant} | options)

    def ask(self, name, query, args=None, *, by=None, **options):
        return (by or self.reader).ask(self.model, self.id(name), query, args, **options)

    def start_directly(self, name, attributes=None, workflow="Order", **options):
        attributes = keywords(Tenant=self.tenant) if attributes is None else attributes
        options = {"task_queue": QUEUE, "search_attributes": attributes} | options
        return self.client.start_workflow(workflow, id=self.id(name), **options)

    def handle(self, name):
        return self.client.get_workflow_handle(self.id(name))

    async def listed(self, value=lambda state: state.status, by=None):
        rows = await (by or self.reader).snapshots(self.model).list()
        return {row.aggregate_id.removeprefix(self.id("")): value(row.state) for row in rows}
