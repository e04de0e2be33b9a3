"""Run benchmarks and print their tables. The exit status is 1 if one of their checks fails."""

import argparse
import time

from benchmarks._page import ON_PAGE, PATH, page
from benchmarks._run import names, run
from benchmarks._table import table


def main() -> None:
    known = names()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(known)}")
    parser.add_argument("--write", action="store_true", help="also write docs/performance.md")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]!r}; choose from {', '.join(known)}")
    if args.write and args.names:
        parser.error("--write takes no names, since the page's figures come from one run")

    results = {}
    for name in args.names or ON_PAGE:
        start = time.monotonic()
        results[name] = run(name)
        print(f"## {name} ({time.monotonic() - start:.0f} s)", table(results[name]), sep="\n\n")
        print(flush=True)
    if args.write:
        PATH.write_text(page(results), "utf-8")


if __name__ == "__main__":
    main()
