"""Turns a caller into an `Access`: the tenants that it reads, its budget, and whether it sees masked values.

The planner then applies that access to each query. Reads that cross tenants or unmask values are logged here
too.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache
from typing import Literal, TypeAlias

from msgspec import UNSET, UnsetType, structs

from wowquery.errors import Forbidden, InvalidQuery, MalformedRequest, Unauthenticated
from wowquery.model.caller import Caller
from wowquery.model.identifiers import DEFAULT_TENANT, Identifier, identifier
from wowquery.planning.access import NO_LIMITS, Access
from wowquery.planning.context import RecordRules
from wowquery.settings import Budget, QueryProperties

EntryKind: TypeAlias = Literal["http", "in-process"]
"""The way that a query came in, which chooses its budget. `"http"` stands for any transport."""

audit_log = logging.getLogger("wowquery.audit")


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What a `cross_scope` caller asks to read in place of its own scope.

    `tenant` is one tenant or a list of them. With neither that nor `all_tenants`, the caller keeps its own
    tenant. An `owner` or `space` that is left out does not narrow the read.
    """

    tenant: Identifier | Sequence[Identifier] | UnsetType = UNSET
    all_tenants: bool = False
    owner: Identifier | UnsetType = UNSET
    space: Identifier | UnsetType = UNSET


class Authorizer:
    """Makes and widens `Access` values as the settings allow. `Gateway` offers the same methods."""

    def __init__(self, settings: QueryProperties, fixed_tenant_models: frozenset[str]) -> None:
        self._settings = settings
        self._fixed_tenant_models = fixed_tenant_models
        self._no_limits = _only_timeout(settings.unbounded_timeout)

    def trusted_access(self, tenant: Identifier | UnsetType = UNSET) -> Access:
        """Return trusted code's access to one tenant, or to all."""
        tenants = None if tenant is UNSET else (identifier(tenant, "tenant", MalformedRequest),)
        return Access(None, tenants, self._settings.budgets.in_process)

    def unbounded(self, access: Access) -> Access:
        """Lift the budget from a trusted access, but for `unbounded-timeout`."""
        return structs.replace(_require_trusted(access, "unbounded"), budget=self._no_limits, unbounded=True)

    def revealed(self, access: Access) -> Access:
        """Let a trusted access see `display` values unmasked."""
        return structs.replace(_require_trusted(access, "revealed"), revealed=True)

    def caller_access(self, caller: Caller) -> Access:
        """Return a caller's in-process access. One with no tenant reads the default tenant."""
        tenant = _require_caller(caller).tenant or DEFAULT_TENANT
        return Access(caller, (tenant,), self._settings.budgets.in_process, revealed=caller.reveal)

    def authorize(
        self,
        rules: RecordRules,
        caller: Caller,
        entry: EntryKind | None,
        scope: Scope | None = None,
        claimed_tenant: str | None = None,
        models: frozenset[str] | None = None,
    ) -> Access:
        """Work out the access of a transport's caller to the records that have these `rules`.

        `claimed_tenant` is a tenant that nothing has authenticated, such as a header's. The access also holds
        for the models that references lead to, which are those of `models` that the caller could read
        directly.
        """
        entry = self._checked_entry(entry)
        caller, tenants, cross_tenant = self._apply_scope(_require_caller(caller), scope)
        if claimed_tenant is not None and tenants not in ((), (claimed_tenant,)):
            raise Forbidden("Wow-Tenant names another tenant than the caller reads: leave it out")
        if tenants == ():
            try:
                tenants = (self._fallback_tenant(entry, claimed_tenant),)
            except (Forbidden, MalformedRequest):
                if not rules.fixed_tenant:
                    raise
                # Only a model with a fixed tenant needs none from the caller.
                tenants, fixed = (rules.fixed_tenant,), self._fixed_tenant_models
                models = fixed if models is None else fixed & models
        budget = self._settings.budgets.http if entry == "http" else self._settings.budgets.in_process
        return Access(
            caller, tenants, budget, entry, cross_tenant=cross_tenant, revealed=caller.reveal, models=models
        )

    def _checked_entry(self, entry: EntryKind | None) -> EntryKind:
        if entry is None and self._settings.require_explicit_entry:
            raise InvalidQuery.at(
                "entry",
                "explicit-entry-required",
                'pass entry="http" or entry="in-process", or turn off wow.query.require-explicit-entry',
            )
        if entry not in (None, "http", "in-process"):
            raise MalformedRequest.at("entry", "unknown-value", f'{entry!r} is not "http" or "in-process"')
        return entry or "in-process"

    def _apply_scope(
        self, caller: Caller, scope: Scope | None
    ) -> tuple[Caller, tuple[str, ...] | None, bool]:
        """Return the caller as a policy sees it, the tenants to read, and whether the read crosses tenants.

        The tenants are `None` for all, and empty if neither the caller nor the scope names one.
        """
        own = () if caller.tenant is None else (caller.tenant,)
        if scope is None:
            return caller, own, False
        if not caller.cross_scope:
            raise Forbidden("only a cross_scope caller may ask for another scope")
        if not scope.all_tenants and isinstance(scope.tenant, Identifier | UnsetType):
            caller = _with_scope(
                caller, (caller.tenant or UNSET) if scope.tenant is UNSET else scope.tenant, scope
            )
            return caller, () if caller.tenant is None else (caller.tenant,), False
        if not self._settings.allow_cross_tenant:
            raise Forbidden("name one tenant, or turn on wow.query.allow-cross-tenant to read several")
        return (
            _with_scope(caller, UNSET, scope),
            None if scope.all_tenants else _tenant_list(scope.tenant),
            True,
        )

    def _fallback_tenant(self, entry: EntryKind, claimed: str | None) -> str:
        """Choose the tenant for a caller that has none, or refuse the caller."""
        if entry != "http":
            return DEFAULT_TENANT
        if self._settings.require_authenticated_scope:
            raise Forbidden(
                "the caller has no tenant: have its authentication give one, "
                "or turn off wow.query.require-authenticated-scope"
            )
        return DEFAULT_TENANT if claimed is None else identifier(claimed, "tenant", MalformedRequest)


def without_default_limit(access: Access) -> Access:
    """Turn off `default-list-size`, so that a list that names no limit is whole, or refused.

    This is for answers that have no way to say that they were cut short.
    """
    if not access.budget.default_list_size:
        return access
    return structs.replace(access, budget=_without_default_size(access.budget))


@lru_cache(maxsize=64)
def _without_default_size(budget: Budget) -> Budget:
    return replace(budget, default_list_size=0)


def without_limits(access: Access) -> Access:
    """Lift all of the budget but its timeout, for a query that the gateway makes as part of a read."""
    return structs.replace(access, budget=_only_timeout(access.budget.timeout))


@lru_cache(maxsize=64)
def _only_timeout(timeout: timedelta) -> Budget:
    return replace(NO_LIMITS, timeout=timeout)


def audit(access: Access, rules: RecordRules) -> None:
    """Log a read that crosses tenants or unmasks values."""
    who = "trusted code" if access.caller is None else f"subject {access.caller.subject!r}"
    tenants = (rules.fixed_tenant,) if rules.fixed_tenant else access.tenants
    where = "all tenants" if tenants is None else f"tenants {list(tenants)!r}"
    how = " and ".join(["cross-tenant"] * access.cross_tenant + ["revealed"] * access.revealed)
    schema = rules.schema
    audit_log.info(
        "%s read of %s (%s) in %s by %s, %s", how, schema.model, schema.kind, where, who, access.entry
    )


def _require_caller(caller: object) -> Caller:
    if not isinstance(caller, Caller):
        raise Unauthenticated(f"the caller is {type(caller).__name__}: give a Caller, or use api.trusted()")
    return caller


def _require_trusted(access: Access, what: str) -> Access:
    if access.caller is not None:
        raise Forbidden(f"only a trusted reader can be {what}: start from api.trusted()")
    return access


def _tenant_list(tenants: object) -> tuple[str, ...]:
    if not isinstance(tenants, Sequence) or isinstance(tenants, bytes) or not tenants:
        raise MalformedRequest.at("tenant", "invalid-value", "give a tenant, or a list of at least one")
    return tuple(identifier(tenant, "tenant", MalformedRequest) for tenant in tenants)


def _with_scope(caller: Caller, tenant: Identifier | UnsetType, scope: Scope) -> Caller:
    return Caller(
        tenant=tenant,
        owner=scope.owner,
        space=scope.space,
        subject=caller.subject or UNSET,
        attributes=caller.attributes,
        cross_scope=True,
        reveal=caller.reveal,
    )
