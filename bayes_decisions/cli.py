"""The command line, for batch jobs: ``bayes-decisions decide``."""

import argparse
import csv
import inspect
import io
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import bayes_decisions as bd
from bayes_decisions.errors import DecisionWarning, InputError, about, listing, suggestion
from bayes_decisions.files.atomic import check_writable, destination, whole_file, writing
from bayes_decisions.files.sources import all_existing, existing, is_saved_trace

# What loads pandas or xarray is imported where it is used, so that --help and usage errors come at once.
if TYPE_CHECKING:
    import xarray as xr

    from bayes_decisions.files.export import Writer

_PROGRAM = "bayes-decisions"
#: The rows printed when a file takes them all.
_PREVIEW = 20
#: The flag that sets each of the library's arguments.
_FLAGS = {name: f"--{name.replace('_', '-')}" for name in ("states", "group", "state_dim", "draws_of", "ci_prob")}
_FLAGS |= {"var_name": "--var", "Reject's cost": "--reject-cost", "Reject's threshold": "--threshold"}
#: Those that are for the loss table alone.
_LOSS_FLAGS = {name: f"--{name}" for name in ("sheet", "decimal", "encoding")}
#: In a message: the user's own text in quotes, or else a word, with any ``=`` and value after it.
_TERM = re.compile(
    r"""(?<!\w)(['"]).*?\1|(?P<name>Reject's \w+|[\w./-]+)(?P<set>=(?P<value>\[.*?\]|\{.*?\}|'.*?'|\(\))?)?"""
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The status is 0, or 2 for bad input, or 1 if the system failed to write."""
    try:
        with _stopping_cleanly(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DecisionWarning)
            _run(_parse(argv))
    except (InputError, ImportError, OSError) as error:
        _tell("error", error)
        return 1 if isinstance(error, OSError) else 2
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        _tell("warning", message)
    return 0


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Let a signal that would end the process at once unwind it, so that scratch folders are removed."""
    with ExitStack() as stack:
        for number in (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP", "SIGXCPU")):
            if (
                number
                and threading.current_thread() is threading.main_thread()
                and signal.getsignal(number) == signal.SIG_DFL
            ):
                stack.callback(signal.signal, number, signal.signal(number, lambda number, _: sys.exit(128 + number)))
        yield


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    try:
        with redirect_stdout(io.StringIO()) as text:  # argparse would hide a failure to write its help.
            return _parser().parse_args(argv)
    except SystemExit:
        _print(text.getvalue().rstrip())
        raise


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=_PROGRAM, description="From posterior draws and a loss table to decisions.")
    parser.add_argument("--version", action="version", version=f"{_PROGRAM} {version(_PROGRAM)}")
    summary = "Choose the action of least expected loss for each case."
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "decide",
        help=summary,
        description=summary,
        epilog="Exit status: 0 on success, 2 for bad input, 1 if the system failed to write.",
        allow_abbrev=False,
    )
    add = command.add_argument
    add("draws", nargs="+", metavar="DRAWS", help="netCDF, Zarr, CmdStan CSV (one a chain), CSV or Parquet")
    add("--var", metavar="NAME", help="the class probabilities or drawn labels, if there are other variables")
    add("--loss", required=True, metavar="FILE", help="CSV, TSV or xlsx: states down, actions across")
    add("--states", metavar="A,B", help="the states in the draws' order; or 1=A,2=B for codes not from 0")
    add("--reject-cost", type=float, metavar="C", help="reject a case whose least risk is above C")
    add("--threshold", type=float, metavar="T", help="reject a case with no class probability of T or more")
    add("--out", action="append", default=[], metavar="FILE", help=".csv, .parquet or .nc; may be repeated")
    add("--report", metavar="FILE", help="an HTML page for someone who is no statistician")
    add = command.add_argument_group("less often needed").add_argument
    add("--group", metavar="NAME", help="the group of the trace that has the variable")
    add("--state-dim", metavar="NAME", help="the dim along which the probabilities sum to 1")
    add("--draws-of", choices=["risk", "loss"], help="a draw is of the parameters, or is one outcome")
    add("--ci-prob", type=float, default=0.89, metavar="P", help="the intervals' level (default: 0.89)")
    add("--sheet", metavar="NAME", help="the sheet of the loss workbook")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the loss table's decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="the loss table's encoding, such as cp932")
    return parser


def _run(arguments: argparse.Namespace) -> None:
    """Decide, write the outputs, and print."""
    draw_files, loss_file = all_existing(arguments.draws), existing(arguments.loss)
    outputs = _outputs(arguments, [*draw_files, loss_file])
    for path, _ in outputs:
        check_writable(path)
    decision = _decide(arguments, draw_files, loss_file)
    with ExitStack() as stack:
        # No output takes its place until all are written, standard output among them.
        for path, write in outputs:
            scratch = stack.enter_context(whole_file(path))
            with writing(path):
                write(decision, scratch)
        _print(_printout(decision, in_full=not arguments.out))
    if outputs:
        _print("".join(f"\nWrote {path}" for path, _ in outputs))


def _outputs(arguments: argparse.Namespace, inputs: list[Path]) -> list[tuple[Path, "Writer"]]:
    from bayes_decisions.files.export import writer_for

    named = [("--out", Path(path)) for path in arguments.out]
    named += [("--report", Path(arguments.report))] if arguments.report is not None else []
    targets = [destination(path) for _, path in named]
    for (flag, path), target in zip(named, targets, strict=True):
        places = [place for place in (target, *target.parents) if place.exists()]
        if clash := next((given for given in inputs if any(map(given.samefile, places))), None):
            raise InputError(f"{flag} {path} would write over the input {clash}. Choose another name.")
        if targets.count(target) > 1:
            raise InputError(f"{path} is named for two outputs. Give each a file of its own.")
    return [(path, writer_for(path) if flag == "--out" else _report_writer(path)) for flag, path in named]


def _report_writer(path: Path) -> "Writer":
    if path.suffix.lower() in (".csv", ".parquet", ".nc", ".pdf", ".xlsx", ".docx"):
        raise InputError(f"--report writes an HTML page, so {path} would mislead. End the name in .html.")
    from bayes_decisions.report.write_report import write_report

    return write_report


def _decide(arguments: argparse.Namespace, draw_files: list[Path], loss_file: Path) -> "bd.Decision":
    from bayes_decisions.inputs.draws import read_source

    rules = {"cost": arguments.reject_cost, "threshold": arguments.threshold}
    reject = bd.Reject(**rules) if any(rule is not None for rule in rules.values()) else None
    loss = bd.read_loss(loss_file, sheet=arguments.sheet, decimal=arguments.decimal, encoding=arguments.encoding)
    states = None if arguments.states is None else _states(arguments.states, loss.states)
    streamed = find_spec("dask") is not None and all(map(is_saved_trace, draw_files))
    with about("paths"):
        draws = bd.read_draws(draw_files, chunks="auto" if streamed else None)
    where = {"var_name": arguments.var, "group": arguments.group}
    options = {name: getattr(arguments, name) for name in ("state_dim", "draws_of", "ci_prob")}
    try:
        if isinstance(states, list):
            _check_codes_start_at_zero(read_source(draws, **where).array, states)
        return bd.decide(draws, loss, reject=reject, states=states, **where, **options).compute()
    except (OSError, RuntimeError) as error:  # from a part of a file that is read only now
        raise InputError(f"{draw_files[0]} cannot be read ({error}). Copy or save it again.") from error
    finally:
        draws.close()


def _states(text: str, known: list[Any]) -> list[Any] | dict[Any, Any]:
    """``A,B`` as a list, or ``1=A,2=B`` as a mapping, of the loss table's own labels."""
    by_text = {str(state): state for state in known}
    by_text |= {str(state).upper(): state for state in known if isinstance(state, bool)}
    items = [item.strip() for item in next(csv.reader([" ".join(text.split())], skipinitialspace=True), [])]
    coded = bool(items) and all("=" in item and item not in by_text for item in items)
    codes, _, names = zip(*(item.partition("=") for item in items), strict=True) if coded else ((), (), items)
    for name in (names := [name.strip() for name in names]):
        if name not in by_text:
            raise InputError(
                f"--states names {name!r}, but the loss table's states are {listing(known)}.{suggestion(name, known)}"
            )
    states = [by_text[name] for name in names]
    if not coded:
        return states
    keys = [int(code) if re.fullmatch(r"-?\d+ ?", code) else code.strip() for code in codes]
    if len(set(keys)) < len(keys):
        raise InputError(f"--states {text} gives a code twice. Give each code one state.")
    return dict(zip(keys, states, strict=True))


def _check_codes_start_at_zero(values: "xr.DataArray", states: list[Any]) -> None:
    """Stan and R count classes from 1. Read from 0, those would pass unless the last class is drawn."""
    if values.dtype.kind in "iu" and values.size and values.min() >= 1:
        one, zero = (",".join(f"{c}={state}" for c, state in enumerate(states, start)) for start in (1, 0))
        raise InputError(
            f"{values.name!r} holds codes, and none is 0. If they count from 1, as Stan's categorical_rng "
            f"does, give --states {one}; if from 0, --states {zero}."
        )


def _printout(decision: "bd.Decision", *, in_full: bool) -> str:
    summary = decision.summary()
    shown = summary if in_full else summary.head(_PREVIEW)
    parts = [shown.to_string(float_format=lambda number: f"{number:.6g}")]
    if len(shown) < len(summary):
        parts[0] += f"\n... and {len(summary) - len(shown):,} more cases"
    parts.append(_in_flags(str(decision.describe()), _FLAGS))
    return "\n\n".join(parts)


def _in_flags(message: str, flags: dict[str, str]) -> str:
    """A message of the library, where an argument is written ``name=`` or is no plain word, in terms of `flags`."""

    def reworded(term: re.Match[str]) -> str:
        name, value = term["name"], term["value"]
        if name not in flags:
            is_option = term["set"] and (name in _LOSS_FLAGS or name in inspect.signature(bd.decide).parameters)
            return f"{term[0]} (in Python only)" if is_option else term[0]
        if not term["set"] and name.isalpha():
            return name
        return flags[name] if value is None else f"{flags[name]} {_as_typed(value)}"

    return _TERM.sub(reworded, message)


def _as_typed(value: str) -> str:
    """``['a', 'b']`` as ``a,b``, and ``{0: 'a'}`` as ``0=a``."""
    if value[0] not in "[{":
        return value
    return re.sub(
        r"""(['"])(.*?)\1|([:,]) """, lambda part: part[2] or {":": "=", ",": ","}.get(part[3], ""), value[1:-1]
    )


def _visible(text: str) -> str:
    """The text with control characters spelled out, so that no label can act on the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _tell(kind: str, message: object) -> None:
    flags = _FLAGS if getattr(message, "argument", None) == "paths" else _FLAGS | _LOSS_FLAGS
    with suppress(OSError):  # There is nowhere left to say so.
        print(f"{_PROGRAM}: {kind}: {_visible(_in_flags(' '.join(str(message).split()), flags))}", file=sys.stderr)


def _print(text: str) -> None:
    # After a broken pipe the reader, such as head, has seen enough.
    with writing("to standard output"), suppress(BrokenPipeError):
        if sys.stdout is None:
            raise OSError("it is closed")
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            print(_visible(text), flush=True)
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python would flush again at exit.
            raise
