"""Queries of the workflows that Temporal runs: `workflows` makes a model of one workflow class.

- `model`: `workflows`, and the model that it returns.
- `definition`: what is read off a workflow class: its handlers, and its sensitive values.
- `runs`: the state of a run's row, and how Temporal's description of a run becomes it.
- `connection`: the client, and the translation of its errors.
- `engine`: finds, asks, starts and signals runs.
- `listing`: the source that keeps the rows up with Temporal's visibility store.
- `known_runs`: what the listing is compared with.
"""

from temporalio.worker.workflow_sandbox import SandboxRestrictions

from wowquery_temporal.model import workflows
from wowquery_temporal.runs import RunSeen, RunState, RunStatus

# For each run, a worker's sandbox imports the workflow's module again, with all that it imports but these.
SandboxRestrictions.default.passthrough_modules.update(("wowquery", "wowquery_temporal"))

__all__ = ["RunSeen", "RunState", "RunStatus", "workflows"]
