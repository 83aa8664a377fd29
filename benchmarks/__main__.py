from benchmarks.options import parse
from benchmarks.run import run

if __name__ == "__main__":
    raise SystemExit(0 if run(parse()) else 1)
