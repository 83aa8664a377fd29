"""The container that builds a plane from its settings. No other package knows it."""
