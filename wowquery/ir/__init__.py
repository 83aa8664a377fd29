"""The core nodes and capabilities: all that a store has to understand."""
