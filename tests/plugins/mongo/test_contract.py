"""The conformance kit on both drivers, on a sharded cluster, and as a copy on a standalone server."""

import os

import pytest

from tests.plugins.mongo.direct import assert_a_frozen_holder_is_ended
from tests.plugins.mongo.server_side import database
from tests.servers.mongo import fresh_database
from wowquery import Commit
from wowquery.testing import StoreContract
from wowquery.testing.kit.cases import commands, generations, history, projections, set_aside, subscriptions
from wowquery.testing.kit.harness import case
from wowquery.testing.kit.orders import Placed, orders


class WithoutWriteConditions:
    """Leaves out tests of what is judged under a model's lock, which neither a driver nor shards change."""

    test_a_guard_refuses_a_write_as_its_own_aggregates_do_even_in_a_race = None
    test_a_guard_in_one_log_refuses_a_write_to_another_in_either_order = None
    test_an_exact_write_keeps_gaps_and_sequences_and_later_writes_pass_them = None
    test_claims_are_replaced_erased_promoted_and_dropped_with_the_rows = None
    test_a_write_takes_only_claims_that_are_free_or_that_it_replaces = None
    test_of_racing_writes_and_followers_one_gets_each_claim = None
    test_a_copy_takes_rows_at_the_position_of_the_tombstone_that_erased_them = None
    test_a_store_lists_its_logs_and_their_erased_requests = None
    test_cached_and_live_answers_outlast_other_tenants_writes_and_no_others = None
    # The writes of these are tested directly, by the test of a redaction's positions.
    test_a_redaction_moves_what_it_fed_to_the_rows_that_it_now_feeds = None
    test_a_redaction_rewrites_the_log_in_place_and_reaches_every_generation = None
    test_a_redaction_frees_a_unique_value_and_takes_only_a_free_one = None
    test_an_erased_tenant_is_gone_from_every_log_and_no_other_is = None


class TestPyMongo(StoreContract):
    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls, mongo_server_url):
        with fresh_database(mongo_server_url) as url:
            yield url


class TestMotor(WithoutWriteConditions, TestPyMongo):
    store_keys = {"driver": "motor"}  # noqa: RUF012
    generated_examples = 5
    linked_examples = 1


class TestTwoShards(WithoutWriteConditions, StoreContract):
    generated_examples = 5
    linked_examples = 1
    # These are slow here, and shards add nothing to them: `include` is a plain list by ids, and the other
    # tests of joins have hidden rows on which arithmetic would fail.
    test_every_read_of_rows_includes_the_targets_that_its_reader_sees = None
    test_an_error_in_a_visible_row_tells_of_no_hidden_one = None
    # A copy's writes are those of a redaction, which is tested here.
    test_logs_are_copied_into_it_and_out_of_it_whole_and_again_after_a_redaction = None

    @pytest.fixture(autouse=True)
    def _leave_slow_cases_to_long_runs(self, request):
        """These judge what the core does with the roles, whose own cases always run on the shards."""
        slow = (
            commands.CommandCases,
            generations.GenerationCases,
            history.HistoryCases,
            projections.ProjectionCases,
            set_aside.SetAsideCases,
            subscriptions.SubscriptionCases,
        )
        if "WOWQUERY_TEST_SEEDS" not in os.environ and any(hasattr(it, request.node.name) for it in slow):
            pytest.skip("slow on shards: set WOWQUERY_TEST_SEEDS")

    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls, router):
        return router.url

    @case
    async def test_tenants_spread_over_the_shards_and_a_query_asks_only_its_own(self, harness):
        harness.isolate()
        plane = await harness.plane(orders)
        await plane.append_all(orders, [Commit("a", [Placed(n)], tenant=f"tenant {n}") for n in range(20)])
        await plane.rebuild(orders)
        assert await plane.api.trusted().snapshots(orders).count() == 20
        with database(harness.keys["url"]) as own:
            filled = f"^{harness.prefix}kit_order.*_(commits|snapshots|events)"
            names = own.list_collection_names(filter={"name": {"$regex": filled}})
            shards = [own[name].aggregate([{"$collStats": {"count": {}}}]) for name in names]
            assert [[shard["count"] > 0 for shard in each] for each in shards] == [[True, True]] * 3
        explained = await plane.api.trusted(tenant="tenant 1").snapshots(orders).explain({"kind": "list"})
        assert explained.plan[0] in ("SHARDS config", "SHARDS rs1")

    async def test_a_frozen_holder_is_ended_through_the_router(self, router):
        with fresh_database(router.url) as url:
            await assert_a_frozen_holder_is_ended(url)


class TestCopyOnStandalone(StoreContract):
    holds_log = False
    caching_steps = 0
    generated_examples = 5
    linked_examples = 1

    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls, standalone):
        return standalone.url
