"""The commands, each a function whose parameters are its arguments and whose docstring is its `--help`.

- `query` has `query` and `explain`, and `handlers` has `ask`, `start` and `signal`.
- `followers` has `status`, `rebuild` and `follow`, and `settings` has `config` and `wiring`.
- `import_file` has `import`. Each other module is named after its command.

A command imports `display`, and with it Rich, only when it draws, which keeps start-up short.
"""
