"""An authenticated request, as a route sees it."""

from collections.abc import Mapping

from msgspec import Struct, structs
from starlette.types import Scope

from wowquery.errors import Forbidden
from wowquery.gateway.served import Served
from wowquery.http.headers import is_strong, read_scope
from wowquery.http.parameters import Parameters
from wowquery.http.site import Site
from wowquery.model.caller import Caller
from wowquery.model.schema.shapes import RecordKind
from wowquery.planning.access import Access


class Exchange(Struct):
    site: Site
    scope: Scope
    headers: Mapping[str, str]
    body: bytes
    caller: Caller
    kind: RecordKind | None
    segments: Mapping[str, str]
    """What stands in the path for each `{name}` of the route."""
    parameters: Parameters

    def admit(self) -> tuple[Served, Access]:
        """The records that the path names, and the caller's access to them."""
        assert self.kind is not None
        served = self.site.find(self.segments["model"], self.kind)
        return served, self._access(served)

    def admit_to_all(self) -> dict[Served, Access]:
        """For a listing: what the caller is admitted to. It is refused if that is nothing."""
        admitted, refusal = {}, None
        for served in self.site.served.values():
            try:
                admitted[served] = self._access(served)
            except Forbidden as error:
                refusal = error
        if refusal and not admitted:
            raise refusal
        return admitted

    def _access(self, served: Served) -> Access:
        headers = self.headers
        scope = read_scope(headers["Wow-Scope"]) if "Wow-Scope" in headers else None
        entrance = self.site.gateway.entrance
        access = entrance.admit(served.declared, self.caller, "http", scope, headers.get("Wow-Tenant"))
        return structs.replace(access, strong=True) if is_strong(headers.get("Wow-Consistency")) else access
