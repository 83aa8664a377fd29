"""The kinds of data that are measured."""

from benchmarks.workloads.flights import FLIGHTS
from benchmarks.workloads.orders import ORDERS

WORKLOADS = {workload.name: workload for workload in (ORDERS, FLIGHTS)}
