"""A Temporal application, which knows nothing of wowquery: a workflow with an activity and a timer."""

import asyncio
import os
from contextlib import suppress
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import SearchAttributeKey
from temporalio.worker import Worker

STAGE = SearchAttributeKey.for_keyword("Stage")


@activity.defn
async def book_courier(address: str) -> str:
    return f"Courier to {address}"


@workflow.defn
class Delivery:
    def __init__(self) -> None:
        self.steps: list[str] = []
        self.is_paid = False

    @workflow.run
    async def run(self, address: str) -> None:
        self.reach("unpaid")
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self.is_paid, timeout=timedelta(days=3))
        if self.is_paid:
            self.reach("paid")
            await workflow.execute_activity(
                book_courier, address, start_to_close_timeout=timedelta(minutes=1)
            )
        self.reach("shipped" if self.is_paid else "lapsed")

    def reach(self, stage: str) -> None:
        self.steps.append(stage)
        workflow.upsert_search_attributes([STAGE.value_set(stage)])

    @workflow.signal
    def pay(self) -> None:
        self.is_paid = True

    @workflow.query
    def was_paid(self) -> bool:
        """Whether the payment has come."""
        return self.is_paid

    @workflow.query
    def stages(self) -> list[str]:
        """The stages that it has been through."""
        return self.steps


async def main() -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"))
    await Worker(client, task_queue="deliveries", workflows=[Delivery], activities=[book_courier]).run()


if __name__ == "__main__":
    asyncio.run(main())
