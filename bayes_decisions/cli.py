"""The command line, for batch jobs: ``bayes-decisions decide``."""

import argparse
import csv
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import bayes_decisions as bd
from bayes_decisions.errors import DecisionWarning, InputError, listing, suggestion
from bayes_decisions.files.atomic import destination, whole_file
from bayes_decisions.files.sources import all_existing, existing

# What loads pandas or xarray is imported where it is used, so that --help and usage errors come at once.
if TYPE_CHECKING:
    import xarray as xr

    from bayes_decisions.files.export import Writer

_PROGRAM = "bayes-decisions"
#: The rows printed when a file takes them all.
_PREVIEW = 20
#: How the library's messages name an argument, and the flag that sets it.
_FLAGS = {
    r"states=\[\.\.\.\]": "--states A,B",
    r"states=\[no_event, event\]": "--states NO_EVENT,EVENT",
    r"states=\{0: .*?\}": "--states 0=A,1=B",
    r"(?:give it as |give )a mapping from label to state": "give --states OLD=NEW,OLD=NEW",
    r"\bstates=(?=\[)": "--states ",
    r"\bstates=|^states(?= has)": "--states",
    r"\bvar_name\b=?": "--var",
    r"\bReject's cost\b": "--reject-cost",
    r"\bReject's threshold\b": "--threshold",
    r" ?(?:For other outcomes, use|Use) a loss function\.": " A loss function needs the Python library.",
    r"Name the dims over draws with sample_dims=.*": "Rename them in the file.",
}
_OPTIONS = re.compile(r"\b(?:(state_dim|draws_of|ci_prob)\b=?|(group|sheet|decimal)=)(?=(['\"])?)")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The status is 0, or 2 for bad input, or 1 if the system failed to write."""
    try:
        arguments = _parser().parse_args(argv)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DecisionWarning)
            printout = _run(arguments)
    except (InputError, ImportError, OSError) as error:
        _tell("error", error)
        return 1 if isinstance(error, OSError) else 2
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        _tell("warning", message)
    _print(printout)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=_PROGRAM, description="From posterior draws and a loss table to decisions.")
    parser.add_argument("--version", action="version", version=f"{_PROGRAM} {version(_PROGRAM)}")
    summary = "Choose the action of least expected loss for each case."
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "decide",
        help=summary,
        description=summary,
        epilog="Exit status: 0 on success, 2 for bad input, 1 if the system failed to write a file.",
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
    return parser


def _run(arguments: argparse.Namespace) -> str:
    """Decide, write the outputs, and return what to print."""
    draw_files, loss_file = all_existing(arguments.draws), existing(arguments.loss)
    outputs = _outputs(arguments, [*draw_files, loss_file])
    with ExitStack() as stack:
        # No output takes its place until all are written, and a folder that takes no file fails first.
        scratch = [stack.enter_context(whole_file(path)) for path, _ in outputs]
        decision = _decide(arguments, draw_files, loss_file)
        for path, (_, write) in zip(scratch, outputs, strict=True):
            write(decision, path)
        return _printout(decision, [path for path, _ in outputs], in_full=not arguments.out)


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
    loss = bd.read_loss(loss_file, sheet=arguments.sheet, decimal=arguments.decimal)
    draws = _read_draws(draw_files)
    source = read_source(draws, var_name=arguments.var, group=arguments.group)
    values, draws_of = source.array, arguments.draws_of
    loss = _spelled_like(values, loss)
    states = None if arguments.states is None else _states(arguments.states, loss.states)
    if isinstance(states, list):
        _check_codes_start_at_zero(values, states)
    if draws[str(source.group)].attrs.get("inference_library") == "stan":
        if values.dtype.kind != "f" and arguments.state_dim is None:
            draws_of = draws_of or "loss"  # Stan has no integer parameters: these are drawn outcomes.
        elif isinstance(states, dict) and set(states) == set(range(1, len(states) + 1)):
            states = [states[position] for position in sorted(states)]
    return bd.decide(
        draws,
        loss,
        reject=reject,
        var_name=arguments.var,
        group=arguments.group,
        states=states,
        state_dim=arguments.state_dim,
        draws_of=draws_of,
        ci_prob=arguments.ci_prob,
    )


def _read_draws(paths: list[Path]) -> "xr.DataTree":
    try:
        return bd.read_draws(paths)
    except InputError as error:  # --decimal is about the loss table alone
        fix = "Save the draws with commas between the columns and decimal points."
        raise InputError(re.sub(r"Say which with decimal=.*", fix, str(error))) from error


def _spelled_like(values: "xr.DataArray", loss: "bd.LossMatrix") -> "bd.LossMatrix":
    """The loss with states "0", "1" for 0, 1, where the draws have them as text: a table cannot say which."""
    texts = [str(state) for state in loss.states]
    labelled = any(set(index) == set(texts) for index in values.indexes.values() if len(index) == len(texts))
    if labelled or values.dtype.kind in "OUT":
        return bd.LossMatrix(loss.values.to_numpy(), states=texts, actions=loss.actions)
    return loss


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


def _printout(decision: "bd.Decision", written: list[Path], *, in_full: bool) -> str:
    summary = decision.summary()
    shown = summary if in_full else summary.head(_PREVIEW)
    parts = [shown.to_string(float_format=lambda number: f"{number:.6g}")]
    if len(shown) < len(summary):
        parts[0] += f"\n... and {len(summary) - len(shown):,} more cases"
    parts.append(_in_flags(str(decision.describe())))
    if written:
        parts.append("\n".join(f"Wrote {path}" for path in written))
    return "\n\n".join(parts)


def _in_flags(message: str) -> str:
    """A message of the library, with this command's flags in place of its arguments."""
    for pattern, flag in _FLAGS.items():
        message = re.sub(pattern, flag, message)
    return _OPTIONS.sub(lambda m: f"--{(m[1] or m[2]).replace('_', '-')}{' ' if m[3] else ''}", message)


def _visible(text: str) -> str:
    """The text with control characters spelled out, so that no label can act on the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _tell(kind: str, message: object) -> None:
    print(f"{_PROGRAM}: {kind}: {_visible(_in_flags(' '.join(str(message).split())))}", file=sys.stderr)


def _print(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(_visible(text), flush=True)
    except BrokenPipeError:  # The reader, such as head, has seen enough; Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
