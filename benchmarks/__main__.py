"""Run benchmarks and print their tables. The exit status is 1 if one fails or misses a target."""

import argparse
import subprocess
import sys

from benchmarks._run import names, run
from benchmarks._table import table


def main() -> None:
    known = names()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(known)}")
    chosen = parser.parse_args().names or known
    if unknown := [name for name in chosen if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]!r}; choose from {', '.join(known)}")

    problems = []
    for name in chosen:
        try:
            rows = run(name)
        except subprocess.CalledProcessError as error:
            problems.append(f"{name}: failed with exit status {error.returncode}")
            continue
        print(f"## {name}\n\n{table(rows)}\n", flush=True)
        problems += [f"{name}: missed the target for {row.work!r}" for row in rows if row.missed]
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
