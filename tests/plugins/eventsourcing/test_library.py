"""Undocumented parts of the library that the plugin uses, and whose loss would raise no error."""

from dataclasses import replace
from decimal import Decimal

import pytest

from tests.plugins.eventsourcing.shop import Money, Order, Shop
from wowquery import DecodeFailed
from wowquery_eventsourcing.codec import decode_event, salvage_fields


def test_a_transcoder_lists_its_transcodings_by_name():
    assert Money in {each.type for each in Shop().mapper.transcoder.names.values()}


def test_the_time_of_an_event_is_found_in_json_that_the_mapper_cannot_decode():
    shop = Shop()
    order = Order("x", "ann", [], "5550001234")
    order.add("sku", Money(Decimal(1)))
    event = order.collect_events()[-1]
    stored = shop.mapper.to_stored_event(event)
    stored = replace(stored, state=stored.state[:-1] + b',"other":{"_type_":"unknown","_data_":1}}')
    with pytest.raises(DecodeFailed):
        decode_event(shop.mapper, stored)
    assert salvage_fields(shop.mapper, stored).timestamp == event.timestamp
