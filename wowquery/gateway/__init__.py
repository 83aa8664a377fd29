"""The one read path: plan, catch up, count cache, permit, timeout, store, mask, answer."""
