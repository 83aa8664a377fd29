"""Measures wowquery beside its *peers*, the code that users would write without it.

docs/performance.md gives the method. Run it as `python -m benchmarks`.

- `options` reads the command line, `run` drives a run, and `report` prints its `results`.
- `rows` has the measurements. Most give two sides to `timing`: wowquery's `reads`, and one of the `peers`.
- `writes` puts a write before each read, for the rows that need one.
- `workloads` are the kinds of data, which `data` loads into the `stores`, some of which need `servers`.
- `serving` runs and loads an HTTP worker, `statements` counts SQL, and `programs` run as child processes.
- `soak` is a program of its own, which looks for leaks.
"""
