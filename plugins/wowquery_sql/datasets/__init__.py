"""Tables that something else writes, on any of the servers."""
