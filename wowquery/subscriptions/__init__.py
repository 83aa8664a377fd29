"""Delivers commits to an application's handlers, at least once and in the store's order.

A subscription is a generation with no rows, so it has a checkpoint, a lease and a follower as any other does.

- `declaration` checks what `plane.subscribe` is given, and `registry` runs all of a plane's subscriptions.
- `follower` decides when this process delivers, `deliverer` what comes next, and `handler` calls the handler.
- `state` is what the store keeps of a subscription, and `parking` its list of parked aggregates.
- `reimports` finds a subscription's place again in a log that was imported anew.
- `stored` reads and changes a subscription from any process, whether or not that has its handler.
"""
