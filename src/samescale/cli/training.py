"""The commands that create signatures: train and freeze."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import click
from click import Choice, FloatRange

import samescale as ss
from samescale.cli import options as shared
from samescale.cli import summaries
from samescale.cli.output import emit_report, format_cli_result, print_output_path


def _parse_priors(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    if text is None or text.lower() in ("equal", "study"):
        return text
    parts = [part.rpartition("=") for part in text.split(",")]
    try:
        weights = [float(weight) for _, _, weight in parts]
    except ValueError:
        raise click.BadParameter("Give `equal`, `study`, or weights such as tumour=0.2,normal=0.8.") from None
    return dict(zip((name.strip() for name, _, _ in parts), weights, strict=True)) if "=" in text else weights


_NAMING_KEYS = "name", "time_unit", "positive"
_naming_options = shared.add_options(
    click.option("--name", metavar="TEXT", help="The signature's name, which titles its reports."),
    shared.time_unit_option,
    click.option("--positive", metavar="CLASS", help="The class that sensitivity refers to."),
)


@click.command(short_help="Train a signature: scale and classifier in one file.")
@shared.inputs_argument
@shared.make_path_option(
    "--samples",
    "SHEET",
    "The sample sheet, unless INPUT has its own. For several cohorts, repeat it: one for each INPUT, in order.",
    multiple=True,
)
@click.option("--batch", metavar="COLUMN", help="The sheet's column of cohorts, if one INPUT holds several.")
@click.option(
    "--label", metavar="COLUMN", help="The sheet's column of classes. For prognosis, give --time and --event."
)
@shared.add_options(shared.follow_up_options, _naming_options)
@shared.make_output_option("FILE.signature", "The signature.", required=True)
@shared.add_options(shared.method_options, shared.chip_option, shared.report_options)
@click.option(
    "--threshold", type=FloatRange(0), metavar="T", help="How far centroids shrink (default: cross-validated)."
)
@click.option(
    "--max-genes",
    type=click.IntRange(1),
    metavar="N",
    help="The maximum number of genes. Up to 30 are selected for a panel.",
)
@shared.make_path_option("--genes", "FILE", "Only these genes may enter the rule: symbols or ids.")
@shared.make_path_option("--exclude-genes", "FILE", "These genes may not enter the rule.")
@click.option(
    "--priors",
    callback=_parse_priors,
    metavar="equal|study|A=0.2,B=0.8",
    help="Default: equal. `study` uses the study's class proportions.",
)
@click.option(
    "--min-probability", type=FloatRange(0, 1), default=0.0, metavar="P", help="Give no call below this (default 0)."
)
@click.option("--sensitivity", type=float, metavar="P", help="Fix the cut-off for this sensitivity, such as 0.9.")
@click.option("--specificity", type=float, metavar="P", help="Fix the cut-off for this specificity.")
@click.option("--vouch", is_flag=True, help="Train even if no batch holds two classes. Every result says so.")
@shared.add_options(shared.annotation_option, shared.label_options, shared.seed_option, shared.common_options)
def train_command(**options: Any) -> None:
    """Fit a scale and a rule for classes or for prognosis, and cross-validate the whole.

    \b
      samescale train cels/ --samples samples.csv --label subtype -o subtype.signature
      samescale train counts.tsv --samples samples.csv --time months --event died -o risk.signature
      samescale train a.tsv b.tsv --samples a.csv --samples b.csv --label subtype -o pooled.signature
    """
    if not (options["label"] or options["time"] or options["event"]):
        raise click.UsageError("Give --label for classes, or --time and --event for prognosis.")
    outcome_names = "label", "rename", "group", "batch", "time", "event", "event_value"
    rule_names = "threshold", "max_genes", "genes", "exclude_genes", "priors"
    call_names = "min_probability", "sensitivity", "specificity"
    option_names = *outcome_names, *_NAMING_KEYS, *rule_names, *call_names, "vouch", "seed"
    build_and_save_signature(partial(ss.train, shared.open_cohorts(options)), options, option_names)


def _parse_cut_offs(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter("Give one number, or two such as 18,31.") from None


@click.command(short_help="Make a signature of a rule from a paper.")
@click.argument("rule", type=shared.PATH_TYPE)
@shared.inputs_argument
@shared.make_output_option("FILE.signature", "The signature.", required=True)
@shared.add_options(shared.method_options, shared.chip_option, shared.report_options, shared.annotation_option)
@click.option(
    "--rule-type",
    metavar="TYPE",
    help="weights, logistic, centroids, uncentred-centroids, pairs; for gene sets singscore (default), ssgsea, zscore.",
)
@click.option("--weights", metavar="COLUMN", help="The column of weights, if its name does not say so.")
@shared.select_option
@click.option("--classes", metavar="A,B", help="The names of the groups, from the lowest score up.")
@_naming_options
@click.option(
    "--correlation",
    type=Choice(["spearman", "pearson"], case_sensitive=False),
    help="Default: spearman for centred centroids, pearson for uncentred ones.",
)
@click.option(
    "--cut-offs",
    callback=_parse_cut_offs,
    metavar="LOW,HIGH",
    help="One or two scores (default: the study's median), or a logistic model's probability.",
)
@shared.add_options(shared.mix_option, shared.make_samples_option(), shared.common_options)
def freeze_command(**options: Any) -> None:
    """Freeze RULE on the reference study INPUT, which fixes the scale and the centring permanently.

    RULE is a table of weights, centroids or gene pairs, or a gene set as a table or a GMT file.

    \b
      samescale freeze pam50.csv reference.tsv --method none --mix study -o pam50.signature
    """
    study = shared.open_study(options)
    option_names = "rule_type", "weights", "select", "classes", "correlation", "cut_offs", "mix", *_NAMING_KEYS
    build_and_save_signature(partial(ss.freeze, options["rule"], study), options, option_names)


def build_and_save_signature(
    build_signature: Callable[..., ss.Signature], options: shared.Options, option_names: Iterable[str]
) -> None:
    """Call `build_signature` with `option_names` and the scale's options, save the result, and print its summary."""
    from samescale.runtime.io.atomic import check_output_type

    check_output_type(options["output"], "a signature")
    keys = *option_names, "method", "reference_genes", "annotation"
    signature = shared.call_with_options(build_signature, options, *keys)
    signature.save(options["output"])
    print_output_path(options["output"])
    signature = format_cli_result(signature)
    emit_report(signature, options)
    click.echo(summaries.format_signature_summary(signature))
