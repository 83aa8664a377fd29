"""Turns a caller, and the way that it came in, into its access."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from msgspec import UNSET, UnsetType, structs

from wowquery.errors import Forbidden, InvalidQuery, MalformedRequest, Unauthenticated
from wowquery.model.caller import Caller
from wowquery.model.identifiers import DEFAULT_TENANT, Identifier, identifier
from wowquery.planning.access import NO_LIMITS, Access
from wowquery.planning.context import RecordRules
from wowquery.settings import EntryPolicy

EntryKind: TypeAlias = Literal["http", "in-process"]

audit_log = logging.getLogger("wowquery.audit")


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What a `cross_scope` caller asks to read in place of its own scope. With no tenant it keeps its own."""

    tenant: Identifier | Sequence[Identifier] | UnsetType = UNSET
    all_tenants: bool = False
    owner: Identifier | UnsetType = UNSET
    space: Identifier | UnsetType = UNSET


class Authorizer:
    def __init__(self, policy: EntryPolicy) -> None:
        self._policy = policy
        self._no_limits = replace(NO_LIMITS, timeout=policy.unbounded_timeout)

    def trusted(self, tenant: Identifier | UnsetType = UNSET) -> Access:
        tenants = None if tenant is UNSET else (identifier(tenant, "tenant", MalformedRequest),)
        return Access(None, tenants, self._policy.in_process)

    def unbounded(self, access: Access) -> Access:
        return structs.replace(_trusted(access, "unbounded"), budget=self._no_limits, unbounded=True)

    def revealed(self, access: Access) -> Access:
        return structs.replace(_trusted(access, "revealed"), revealed=True)

    def in_process(self, caller: Caller) -> Access:
        tenant = _authenticated(caller).tenant or DEFAULT_TENANT
        return Access(caller, (tenant,), self._policy.in_process, revealed=caller.reveal)

    def admit(
        self,
        rules: RecordRules,
        caller: Caller,
        entry: EntryKind | None,
        scope: Scope | None = None,
        claimed_tenant: str | None = None,
    ) -> Access:
        """`claimed_tenant` is one that nothing vouches for, such as a header's."""
        entry = self._entry(entry)
        caller, tenants, cross_tenant = self._scoped(_authenticated(caller), scope)
        if claimed_tenant is not None and tenants not in ((), (claimed_tenant,)):
            raise Forbidden("Wow-Tenant names another tenant than the caller reads: leave it out")
        if tenants == ():
            tenants = (self._unpinned(rules, entry, claimed_tenant),)
        budget = self._policy.http if entry == "http" else self._policy.in_process
        return Access(caller, tenants, budget, entry, cross_tenant=cross_tenant, revealed=caller.reveal)

    def _entry(self, entry: EntryKind | None) -> EntryKind:
        if entry is None and self._policy.require_explicit_entry:
            raise InvalidQuery.at(
                "entry",
                "explicit-entry-required",
                'pass entry="http" or entry="in-process", or turn off wow.query.require-explicit-entry',
            )
        if entry not in (None, "http", "in-process"):
            raise MalformedRequest.at("entry", "unknown-value", f'{entry!r} is not "http" or "in-process"')
        return entry or "in-process"

    def _scoped(self, caller: Caller, scope: Scope | None) -> tuple[Caller, tuple[str, ...] | None, bool]:
        """The caller as a policy sees it, its tenants (empty if it pins none), and if it crosses them."""
        own = () if caller.tenant is None else (caller.tenant,)
        if scope is None:
            return caller, own, False
        if not caller.cross_scope:
            raise Forbidden("only a cross_scope caller may ask for another scope")
        if not scope.all_tenants and isinstance(scope.tenant, Identifier | UnsetType):
            caller = _rescoped(
                caller, (caller.tenant or UNSET) if scope.tenant is UNSET else scope.tenant, scope
            )
            return caller, () if caller.tenant is None else (caller.tenant,), False
        if not self._policy.allow_cross_tenant:
            raise Forbidden("name one tenant, or turn on wow.query.allow-cross-tenant to read several")
        return _rescoped(caller, UNSET, scope), None if scope.all_tenants else _several(scope.tenant), True

    def _unpinned(self, rules: RecordRules, entry: EntryKind, claimed: str | None) -> str:
        if rules.fixed_tenant:
            return rules.fixed_tenant
        if entry != "http":
            return DEFAULT_TENANT
        if self._policy.require_authenticated_scope:
            raise Forbidden(
                "the caller has no tenant: have its authentication give one, "
                "or turn off wow.query.require-authenticated-scope"
            )
        return DEFAULT_TENANT if claimed is None else identifier(claimed, "tenant", MalformedRequest)


def without_default_limit(access: Access) -> Access:
    """For answers that cannot say that they were cut: a list that names no limit is whole, or refused."""
    if not access.budget.default_list_size:
        return access
    return structs.replace(access, budget=replace(access.budget, default_list_size=0))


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


def _authenticated(caller: object) -> Caller:
    if not isinstance(caller, Caller):
        raise Unauthenticated(f"the caller is {type(caller).__name__}: give a Caller, or use api.trusted()")
    return caller


def _trusted(access: Access, what: str) -> Access:
    if access.caller is not None:
        raise Forbidden(f"only a trusted reader can be {what}: start from api.trusted()")
    return access


def _several(tenants: object) -> tuple[str, ...]:
    if not isinstance(tenants, Sequence) or isinstance(tenants, bytes) or not tenants:
        raise MalformedRequest.at("tenant", "invalid-value", "give a tenant, or a list of at least one")
    return tuple(identifier(tenant, "tenant", MalformedRequest) for tenant in tenants)


def _rescoped(caller: Caller, tenant: Identifier | UnsetType, scope: Scope) -> Caller:
    return Caller(
        tenant=tenant,
        owner=scope.owner,
        space=scope.space,
        subject=caller.subject or UNSET,
        attributes=caller.attributes,
        cross_scope=True,
        reveal=caller.reveal,
    )
