"""The commands and their exit statuses, which docs/reference/command-line.md describes."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from msgflux.cli._console import print_lines, print_notice
from msgflux.cli._feedback import import_feedback
from msgflux.cli._files import Search, load, load_log, reason, write
from msgflux.cli._replay import replay_and_compare
from msgflux.cli._search import Selection, list_folder, selection_options, together
from msgflux.cli._targets import import_target
from msgflux.errors import ArgumentError, MsgfluxError
from msgflux.views.internal import Statistics, chrome_trace, first_difference, page, tree

_DIFFERENT, _FAILED = 1, 2
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports these signals

_file = click.Path(readable=False)  # for completion alone: opening it gives the better error
_output = click.option(
    "-o", "--output", type=_file, metavar="FILE", help="Where to write, or - for standard output."
)
_redact = click.option("--redact", metavar="MODULE:REDACTOR", help="The one that the recorder had.")
_replay_options = together(
    click.option("--live", multiple=True, metavar="GLOB", help="Really make what would stop here."),
    click.option("--external", multiple=True, metavar="GLOB", help="Answer these from the tape."),
    click.option("--type", "types", multiple=True, metavar="MODULE:CLASS", help="A value's class."),
    click.option("--allow-redacted", is_flag=True, help="Run even if arguments were redacted."),
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would exit with 1, which here means "different"
            _discard_output()
            return _BROKEN_PIPE


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="msgflux", message="msgflux %(version)s")
def commands() -> None:
    """Read the tapes that Tape.save and the flight recorder write, and durable runs."""


@commands.command()
@click.argument("path", metavar="TAPE|FOLDER", type=_file)
@click.option("-a", "--all", "unfold", is_flag=True, help="Unfold runs of more than 20 calls.")
@click.option("-d", "--details", is_flag=True, help="Add values, and each error's frames.")
@selection_options
def show(path: str, unfold: bool, details: bool, **options: Any) -> None:
    """Print a tape's tree of calls, or list a folder's tapes."""
    selection = Selection(options)
    if os.path.isdir(path):
        if unfold or details:
            raise ArgumentError("--all and --details are for one tape's tree. Name its file alone.")
        list_folder(path, selection)
    elif selection.given:
        raise ArgumentError(f"The filters pick tapes from a folder, and {path} is none.")
    else:
        print_lines(tree(load_log(path), unfold=unfold, details=details))


@commands.command()
@click.argument("paths", nargs=-1, required=True, type=_file)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with times in nanoseconds.")
def stats(paths: tuple[str, ...], as_json: bool) -> None:
    """Print counts, errors and times for each path.

    PATHS are tapes, or folders to search at any depth for *.jsonl and *.jsonl.gz.
    """
    statistics, search = Statistics(), Search(paths)
    for log in search:
        statistics.add(log)
    statistics.skipped = search.skipped
    print_lines(
        json.dumps(statistics.summary(), indent=2).split("\n") if as_json else statistics.table()
    )


@commands.command()
@click.argument("first", type=_file)
@click.argument("second", type=_file)
@click.option("--no-values", is_flag=True, help="Compare only calls, specs and outcomes.")
def diff(first: str, second: str, no_values: bool) -> int:
    """Find the first call at which two tapes differ.

    The exit status is 0 if they agree, 1 if they differ, and 2 if one cannot be read.
    """
    logs = load_log(first), load_log(second)
    for name, log in zip((first, second), logs, strict=True):
        if log.dropped:
            print_notice(
                f"warning: {name} lacks {log.dropped:,} of its calls, which cannot be compared."
            )
    values = not no_values and all(log.values for log in logs)
    found = first_difference(*logs, values=values)
    if found is None:
        print_lines(
            [f"The tapes agree{', values too' if values else '; values were not compared'}."]
        )
        return 0
    print_lines([f"The tapes part at {found.place(*logs)}", *found.lines(first, second)])
    return _DIFFERENT


@commands.command()
@click.argument("tape", type=_file)
@click.argument("target", metavar="PACKAGE.MODULE:ATTRIBUTE")
@click.option("--entry", "path", metavar="PATH", help="Replay only the call at this path.")
@click.option("--nth", type=click.IntRange(1), metavar="N", help="Which, if there are several.")
@_replay_options
def replay(tape: str, target: str, **options: Any) -> int:
    """Run a recorded call again, on today's code.

    ATTRIBUTE is a module, or a class or function that makes one with no arguments. The exit status
    is 0 if the outcome is the recorded one, 1 if it is not, and 2 if the tape cannot be replayed.
    """
    return 0 if replay_and_compare(load(tape), target, **options) else _DIFFERENT


@commands.command("eval")
@click.argument("folder", type=_file)
@click.argument("target", metavar="PACKAGE.MODULE:ATTRIBUTE")
@click.option("--score", required=True, metavar="MODULE:FUNCTION", help="Of an output and a tape.")
@click.option("--stub", "stubs", multiple=True, metavar="GLOB=MODULE:FUNCTION", help="Fake a call.")
@click.option("--baseline", metavar="MODULE:ATTRIBUTE", help="The old pipeline, to ask again too.")
@selection_options
@click.option("-o", "--output", type=_file, metavar="FOLDER", help="Save the report and its tapes.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--strict", is_flag=True, help="Fail if any one case is worse.")
@click.option("--jobs", type=click.IntRange(1), default=8, metavar="N", help="Cases at once (8).")
@_redact
@_replay_options
def eval_(folder: str, target: str, **options: Any) -> int:
    """Try a pipeline on a folder's tapes, and say whether it is better.

    The exit status is 1 if it is clearly worse or any case stopped, and 2 if it cannot be tried.
    """
    from msgflux.cli._eval import evaluate_folder  # late, since only this command needs it

    selection = Selection(options)
    return 0 if evaluate_folder(folder, target, selection, **options) else _DIFFERENT


@commands.command()
@click.argument("folder", type=_file)
@click.argument("file", metavar="FILE.csv", type=_file)
@click.option("--key", metavar="NAME", help="The metadata that the column of ids holds.")
@_redact
def feedback(folder: str, file: str, key: str | None, redact: str | None) -> None:
    """Import labels as feedback on a folder's tapes.

    One column names the request: request_id, or else trace_id. Each other column is a value.
    """
    import_feedback(folder, file, key, redact)


@commands.command()
@click.argument("tape", type=_file)
@_output
def export(tape: str, output: str | None) -> None:
    """Write Chrome trace JSON, for Perfetto.

    By default, run.jsonl gives run.trace.json in the current folder.
    """
    trace = json.dumps(chrome_trace(load_log(tape)), separators=(",", ":"))
    write(trace + "\n", output, source=tape, suffix=".trace.json")


@commands.command()
@click.argument("tape", type=_file)
@_output
def view(tape: str, output: str | None) -> None:
    """Write a waterfall as one HTML file, which needs no network.

    By default, run.jsonl gives run.html in the current folder.
    """
    write(page(load_log(tape)), output, source=tape, suffix=".html")


@commands.command()
@click.argument("folder", type=_file)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="0 is a free one."
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@_redact
def ui(folder: str, port: int, no_browser: bool, redact: str | None) -> None:
    """Read, search, label and compare a folder's tapes in a browser.

    FOLDER may also be a saved evaluation. It listens on 127.0.0.1 until it is interrupted.
    """
    from msgflux.ui.internal import serve  # late, since it needs the `ui` extra

    def say(address: str) -> None:
        print_lines([address])
        print_notice(f"serving {folder} at this address, until you press Ctrl-C")

    redactor = None if redact is None else import_target(redact)
    serve(folder, port=port, browser=not no_browser, redact=redactor, say=say)


@commands.command()
@click.argument("database")
@click.argument("id", required=False)
@click.option("--status", help="List only runs with this status, such as waiting.")
@click.option("--name", help="Only the runs of the pipeline with this name.")
@click.option("--json", "as_json", is_flag=True, help="List them as JSON.")
@click.option("-o", "--output", type=_file, metavar="FILE", help="Save the run's tape.")
def runs(
    database: str,
    id: str | None,
    status: str | None,
    name: str | None,
    as_json: bool,
    output: str | None,
) -> None:
    """List durable runs, or print one's tape.

    DATABASE is an SQLite file or a postgresql:// URL.
    """
    from msgflux.cli._runs import list_runs, show_run  # late, since only this command needs them

    if id is None and output is None:
        list_runs(database, name, status, as_json)
    elif id is None or status or as_json:
        raise ArgumentError("--status and --json are for the list, and --output needs a run's id.")
    else:
        show_run(database, name, id, output)


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run the `msgflux` command with these arguments, or else the process's, and exit."""
    try:
        sys.exit(commands.main(args, "msgflux", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "msgflux"
        print_notice(f"{error.format_message()} See `{command} --help`.")
    except click.Abort:
        sys.exit(_INTERRUPTED)
    except (MsgfluxError, OSError) as error:
        print_notice(reason(error))
        try:
            sys.stdout.flush()
        except OSError:  # writing the output is what failed, as on a full disk
            _discard_output()
    sys.exit(_FAILED)


def _discard_output() -> None:
    """Python would otherwise try the same write again as it exits, and report that too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
