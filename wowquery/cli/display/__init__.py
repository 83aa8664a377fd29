"""Draws the commands' tables for a terminal, with Rich.

- `console` has the building blocks: text, cells and tables.
- `answers` draws the answers to queries, and an aggregate's timeline.
- `reports` draws what the other commands report.
- `tour` draws the demo.
"""
