"""An aggregate type or a projection at run time, and the checks of its code against what its stores hold.

- `repository` puts together the type's log writer, its followers and the follower of its source.
- `projection_repository` has a projection's followers, and `model_repository` what the two share.
- `commands` stores commits of several aggregates together, and runs `execute`.
- `engine_runs` starts and signals the runs of a workflow that an engine runs.
- `tenant_erasure` erases a tenant from every log, and finishes that after a crash.
- `in_flight` tracks the calls that a repository is serving, and `status` reports how far it is.
- `subscription_status` is the part of that report which `wowquery.subscriptions` fills in.
- `binding` fits the model to its store at a start, and refuses code that would misread the log.
- `compatibility_scan` reads the whole log with new code to find that out.
- `duplicates` finds stored aggregates that break a unique constraint, which also stops a start.
- `verify` compares snapshots with a replay of the log, and `verify_projection` a projection's rows.
- `check` uses those for `wowquery check`, and changes nothing.
"""

from wowquery.repository.model_repository import ModelRepository, Placement
from wowquery.repository.projection_repository import ProjectionRepository
from wowquery.repository.repository import Repository

__all__ = ["ModelRepository", "Placement", "ProjectionRepository", "Repository"]
