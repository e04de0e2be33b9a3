"""Run benchmarks and print their tables. The exit status is 1 if one fails or misses a target."""

import argparse
import sys
import time

from benchmarks._run import names, run
from benchmarks._table import table


def main() -> None:
    known = names()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(known)}")
    parser.add_argument("--write", action="store_true", help="also update docs/performance.md")
    args = parser.parse_args()
    chosen = args.names or known
    if unknown := [name for name in chosen if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]!r}; choose from {', '.join(known)}")

    if args.write:
        from benchmarks._page import write  # which needs matplotlib

    problems = []
    for name in chosen:
        start = time.monotonic()
        result = run(name)
        took = time.monotonic() - start
        print(f"## {name} ({took:.0f} s)\n\n{result.note or table(result.rows)}\n", flush=True)
        if args.write:
            write({name: result})  # at once, so that an interrupted run keeps what it has
        if result.failed:
            problems.append(f"{name}: {result.note}")
        missed = (row for row in result.rows if row.missed)
        problems += [f"{name}: missed the target for {row.work} / {row.peer}" for row in missed]
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
