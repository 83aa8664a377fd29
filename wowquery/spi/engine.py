"""What the author of a plugin for a workflow engine needs, as `wowquery_temporal` is for Temporal.

The model is an `EngineWorkflow` with a `Connector` as its source. What that connects is a `WorkflowEngine`.
As a source it gives a commit for each run that has changed, and `Removed` for one that the engine has
deleted.
"""

from wowquery.model.source import Removed
from wowquery.model.workflow import EngineRun, EngineWorkflow, ImportedCommits, WorkflowEngine

__all__ = ["EngineRun", "EngineWorkflow", "ImportedCommits", "Removed", "WorkflowEngine"]
