"""`msgflux feedback`: a CSV file's labels, stored with a folder's tapes."""

import os

from msgflux.cli._console import print_lines, print_notice
from msgflux.cli._labels import read_labels
from msgflux.cli._targets import import_target
from msgflux.errors import ArgumentError
from msgflux.store.internal import Catalog, Query, facts_of
from msgflux.views.internal import counted

_KEYS = ("request_id", "trace_id")


def import_feedback(folder: str, path: str, key: str | None, redact: str | None) -> None:
    """Store every row or none, and say how many have a tape."""
    if not os.path.isdir(folder):  # the store would make it, and a typo would go unnoticed
        swapped = os.path.isfile(folder) or os.path.isdir(path)
        fix = "Give the folder first, then the file" if swapped else "Give the one with the tapes"
        raise ArgumentError(f"{folder} is not a folder. {fix}: msgflux feedback FOLDER FILE.csv.")
    catalog = Catalog(folder, print_notice, None if redact is None else import_target(redact))
    key, all_rows, passed_over = read_labels(path, _KEYS if key is None else [key])
    rows = [({key: id}, values) for id, values in all_rows if values]

    # Before anything is stored, so that a failure here leaves the folder as it was.
    known = {one.facts.get(key) for one in catalog.search(Query())}
    alone = [where[key] for where, _ in rows if known.isdisjoint(facts_of(where).values())]
    catalog.add_feedback(rows)

    names = ", ".join(dict.fromkeys(name for _, values in rows for name in values))
    lines = [f"Imported {counted(len(rows), 'row')} by {key}, with {names}."]
    if len(alone) == len(rows):
        lines += [
            f"None has a tape in {folder}: no tape there has the {key} {alone[0]!r}, for example.",
            "Unless the tapes are still to come, check the folder and --key.",
        ]
    else:
        example = f" The first without one is {alone[0]!r}." if alone else ""
        lines.append(f"Found a tape for {len(rows) - len(alone):,} of them.{example}")
    if empty := len(all_rows) - len(rows):
        lines.append(f"Skipped {counted(empty, 'row')} with only an id.")
    print_lines(lines)
    if passed_over:
        print_notice(
            f"warning: line {passed_over[0]} is above the header, so it was not imported. If it "
            "has labels, move the header to the top and import the file again."
        )
