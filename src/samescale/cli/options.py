"""Options that several commands share, and their translation into library arguments."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import samescale as ss
from samescale.cli.output import validate_figures_option

if TYPE_CHECKING:
    from samescale.runtime.samples.design import Design

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
type Options = dict[str, Any]

# The library checks existence: a missing file is invalid input (exit code 1), not a usage error (2).
PATH_TYPE = click.Path(path_type=Path, readable=False)
METHOD_TYPE = click.Choice(
    ["rma", "vsn", "mas5", "quantile", "counts", "log-cpm", "reference", "none"], case_sensitive=False
)


def add_options(*decorators: Decorator) -> Decorator:
    def apply_decorators(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def make_path_option(flag: str, metavar: str, help: str, **attributes: Any) -> Decorator:
    return click.option(flag, type=PATH_TYPE, metavar=metavar, help=help, **attributes)


def make_output_option(metavar: str, help: str, **attributes: Any) -> Decorator:
    return click.option("-o", "--output", type=PATH_TYPE, metavar=metavar, help=help, **attributes)


def make_samples_option(required: bool = False) -> Decorator:
    suffix = " Needed unless INPUT is a series matrix or .h5ad with its own." if required else ""
    return make_path_option("--samples", "SHEET", f"The sample sheet: CSV, TSV, Excel or a GEO series matrix.{suffix}")


def _parse_pairs(_: click.Context, option: click.Parameter, arguments: Iterable[str]) -> dict[str, list[str]]:
    values_by_key: dict[str, list[str]] = {}
    for text in arguments:
        key, separator, value = text.partition("=")
        if not separator:
            raise click.BadParameter(f"{text!r} is not of the form {option.metavar}.")
        values_by_key.setdefault(key.strip(), []).append(value.strip())
    return values_by_key


def _parse_renames(context: click.Context, option: click.Parameter, arguments: Iterable[str]) -> dict[str, str]:
    names = _parse_pairs(context, option, arguments)
    if conflicts := [old for old, new in names.items() if len(set(new)) > 1]:
        raise click.BadParameter(f"{conflicts[0]!r} is given two new names.")
    return {old: new[0] for old, new in names.items()}


select_option = click.option(
    "--select",
    multiple=True,
    callback=_parse_pairs,
    metavar="COLUMN=VALUE",
    help="The rows of one of the table's models; COLUMN=all sums them. Repeatable.",
)
signature_argument = click.argument("signature", type=PATH_TYPE, metavar="FILE.signature")
inputs_argument = click.argument("inputs", nargs=-1, required=True, type=PATH_TYPE, metavar="INPUT...")
report_options = add_options(
    make_path_option("--report", "HTML", "Also write a report that works offline."),
    make_path_option("--figures", "DIR", "Also save its figures, as PDF and PNG.", callback=validate_figures_option),
)
reference_genes_option = click.option(
    "--reference-genes", metavar="A,B,C", help="A panel's housekeeping genes, for --method reference."
)
_METHOD_HELP = (
    "CEL files: rma (default), vsn, mas5. A matrix: quantile (default), vsn, counts, log-cpm, reference; or none, "
    "for normalised log expression, where higher means more."
)
method_options = add_options(click.option("--method", type=METHOD_TYPE, help=_METHOD_HELP), reference_genes_option)
_CHIP_HELP = "A CDF, PGF, probe table or Bioconductor package. By default it is searched for locally, then downloaded."
chip_option = make_path_option("--chip", "LAYOUT", _CHIP_HELP)
annotation_option = make_path_option(
    "--annotation",
    "TABLE",
    "The genes of feature ids or transcripts: a GEO platform table, vendor CSV, GTF or two columns. Repeatable.",
    multiple=True,
)
follow_up_options = add_options(
    click.option(
        "--time", multiple=True, metavar="COLUMN", help="The column of follow-up times. If repeated, the first filled."
    ),
    click.option("--event", metavar="COLUMN", help="1 if the event happened, 0 if censored."),
    click.option("--event-value", metavar="VALUE", help="What marks an event, if the column is not 0 and 1."),
)
time_unit_option = click.option(
    "--time-unit", metavar="UNIT", help="The unit of follow-up times, such as months, if no column name states it."
)
vouch_option = click.option(
    "--vouch", is_flag=True, help="Adapt even if the tissue, or the direction of the values, fails its check."
)
seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="For random draws (default 0)."
)
_RENAME_HELP = "Rename or merge a class; OLD= drops it. Repeatable."
label_options = add_options(
    click.option("--rename", multiple=True, callback=_parse_renames, metavar="OLD=NEW", help=_RENAME_HELP),
    click.option("--group", metavar="COLUMN", help="The column of patients, if some gave several samples."),
)
_UNITS_TYPE = click.Choice(["ct", "delta-ct", "log"], case_sensitive=False)
_WHERE_HELP = "Keep only these samples of the sheet. Repeatable."
common_options = add_options(  # Of every command that reads a study.
    click.option("--where", multiple=True, callback=_parse_pairs, metavar="COLUMN=VALUE", help=_WHERE_HELP),
    click.option("--only-chip", metavar="NAME", help="Of several chip types, keep this one."),
    click.option("--skip-unreadable", is_flag=True, help="Skip corrupt CEL files, with a warning."),
    click.option("--features", metavar="COLUMN", help="A matrix's column of feature ids."),
    click.option("--units", type=_UNITS_TYPE, help="What a table holds, if its column names do not say."),
    click.option("--workers", type=click.IntRange(1), metavar="N", help="Threads (default: one per core, up to 8)."),
    click.option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler's workers."),
    make_path_option("--scratch", "DIR", "The directory for temporary files. A cluster must share it."),
)


def open_study(options: Options, design: Design | None = None) -> ss.Study:
    """Open the study that `options` describe, and check that no output would overwrite an input."""
    keywords: Options = {"annotation": options.get("annotation") or None, **_select_reader_options(options)}
    study = ss.open_study(options["inputs"], options.get("samples"), design=design, **keywords)
    _check_outputs(options, study.files)
    return study


def open_cohorts(options: Options) -> list[ss.Study]:
    """Like `open_study`, for a command that accepts several studies."""
    from samescale.training.multi_cohort import inputs

    studies = inputs.open_cohorts(options["inputs"], options["samples"], **_select_reader_options(options))
    _check_outputs(options, [file for study in studies for file in study.files])
    return studies


def _select_reader_options(options: Options) -> Options:
    keys = "chip", "where", "only_chip", "skip_unreadable", "features", "units", "scratch", "workers"
    return {key: options[key] for key in keys if key in options}


def _check_outputs(options: Options, inputs: Iterable[Path]) -> None:
    from samescale.runtime.io.atomic import check_output_type, check_outputs

    outputs = _select_paths(options, "output", "report", "save_scale", "detection", "calls")
    option_inputs = _select_paths(
        options, "signature", "scale", "rule", "gene_sets", "genes", "exclude_genes", "annotation"
    )
    check_outputs(outputs, [*inputs, *option_inputs])
    for key, description in (("report", "a report"), ("save_scale", "a scale")):
        if options.get(key):
            check_output_type(options[key], description)


def call_with_options[ResultT](function: Callable[..., ResultT], options: Options, *keys: str) -> ResultT:
    """Call `function` with the options named in `keys`, and with the workers, executor and scratch directory."""
    arguments = {key: options[key] for key in (*keys, "workers", "scratch")}
    if not options["cluster"]:
        return function(**arguments)
    from samescale.dataset.executors import open_cluster_executor

    with open_cluster_executor(options["cluster"]) as executor:
        return function(**arguments, executor=executor)


def _select_paths(options: Options, *keys: str) -> list[Path]:
    values = (options[key] for key in keys if options.get(key))
    return [path for value in values for path in (value if isinstance(value, tuple) else [value])]


def _parse_proportions(_: click.Context, __: click.Parameter, text: str | None) -> dict[str, float] | str | None:
    if text is None or text.lower() == "study":
        return text
    parts = [part.rpartition("=") for part in text.split(",")]
    try:
        proportions = {name.strip(): float(proportion) for name, _, proportion in parts}
    except ValueError:
        proportions = {}
    if len(proportions) < len(parts) or "" in proportions:
        raise click.BadParameter("Give `study`, or each class once with its proportion, such as tumour=0.3,normal=0.7.")
    return proportions


mix_option = click.option(
    "--mix",
    callback=_parse_proportions,
    metavar="study|A=0.3,B=0.7",
    help="The samples' class proportions; `study` for a group like the one that the rule was made for.",
)


transfer_option = click.option(
    "--transfer", is_flag=True, help="Take samples of any platform, each on its own. Their calls are provisional."
)
