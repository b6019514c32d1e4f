"""The commands that assess studies and signatures: qc, validate, compare and evaluate."""

from functools import partial
from itertools import takewhile
from typing import Any

import click

import samescale as ss
from samescale.cli import options as shared
from samescale.cli import summaries
from samescale.cli.options import METHOD_TYPE, call_with_options
from samescale.cli.output import check_table_extension, emit_report, emit_table, format_cli_result, print_output_path
from samescale.cli.signatures import exit_if_no_call


@click.command(short_help="Check a study for outliers, duplicates and confounding.")
@shared.inputs_argument
@shared.make_output_option("TABLE", "Ends in .tsv, .csv, .parquet or .json (default: standard output).")
@shared.add_options(shared.report_options, shared.make_samples_option(), shared.chip_option)
@click.option(
    "--method", type=METHOD_TYPE, metavar="M", help="For a matrix: quantile (default), vsn, counts, reference or none."
)
@shared.add_options(shared.reference_genes_option, shared.common_options)
def qc_command(**options: Any) -> None:
    """Measure RLE, NUSE and, where the chip allows, MAS5's measures; flag outliers and duplicates.

    With a sheet, say which columns are confounded with scan date, or with its batch, site or date columns.

    \b
      samescale qc cels/ --samples samples.csv --report quality.html
    """
    check_table_extension(options["output"])
    study = shared.open_study(options)
    result = format_cli_result(call_with_options(partial(ss.qc, study), options, "method", "reference_genes"))
    emit_table(result, options["output"])
    emit_report(result, options)
    click.echo(summaries.format_quality_summary(result), err=True)


@click.command(short_help="Test a signature on another cohort.")
@shared.add_options(shared.signature_argument, shared.inputs_argument, shared.make_samples_option(required=True))
@click.option("--label", metavar="COLUMN", help="The sheet's column of true classes.")
@click.option("--positive", metavar="CLASS", help="The class that sensitivity refers to (default: the signature's).")
@shared.add_options(shared.follow_up_options, shared.time_unit_option)
@click.option(
    "--adjust", multiple=True, metavar="COLUMN", help="A known marker for the signature to add to. Repeatable."
)
@click.option("--cohort", metavar="COLUMN", help="Compare these groups' compatibility; needs no labels.")
@click.option("--adapt", is_flag=True, help="Adapt to the cohort first: for each sample on the others, without labels.")
@shared.transfer_option
@shared.add_options(shared.annotation_option, shared.method_options, shared.chip_option, shared.vouch_option)
@shared.make_output_option("JSON", "All statistics as .json; or each sample's diagnosis as .tsv or .csv.")
@shared.add_options(shared.report_options, shared.label_options, shared.common_options)
def validate_command(**options: Any) -> None:
    """Compare a signature's calls with known classes or survival. Its training samples are excluded.

    \b
      samescale validate subtype.signature cohort/ --samples cohort.csv --label subtype --adapt
      samescale validate risk.signature cohort.tsv --samples cohort.csv --time months --event died --adjust stage
    """
    from samescale.evaluation.validation import open_validation_cohort

    check_table_extension(options["output"])
    signature = ss.load_signature(options["signature"])
    study = open_validation_cohort(
        partial(shared.open_study, options), signature, options["adapt"] or options["transfer"]
    )
    outcome_names = (
        "label",
        "positive",
        "rename",
        "group",
        "time",
        "event",
        "event_value",
        "time_unit",
        "adjust",
        "cohort",
    )
    option_names = *outcome_names, "adapt", "transfer", "annotation", "method", "reference_genes", "vouch"
    result = call_with_options(partial(ss.validate, signature, study), options, *option_names)
    _emit_result(result, options)
    exit_if_no_call(result.diagnoses)


class _SheetListCommand(click.Command):
    """After the inputs, a single --samples takes all arguments up to the next option, such as a shell glob's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args.count("--samples") == 1 and not args[0].startswith("-"):
            start = args.index("--samples") + 2
            sheets = list(takewhile(lambda argument: not argument.startswith("-"), args[start:]))
            args = [*args[:start], *(f"--samples={sheet}" for sheet in sheets), *args[start + len(sheets) :]]
        return super().parse_args(ctx, args)


@click.command(cls=_SheetListCommand, short_help="Compare signatures and gene sets on several cohorts.")
@shared.inputs_argument
@shared.make_path_option("--samples", "SHEET...", "One sheet for each INPUT, in order, or one for all.", multiple=True)
@click.option("--label", metavar="COLUMN", help="The sheets' column of classes. For survival, give --time instead.")
@click.option("--positive", metavar="CLASS", help="The class that a higher score should indicate.")
@shared.follow_up_options
@shared.make_path_option("--signature", "FILE", "Repeatable. The others are tested against the first.", multiple=True)
@shared.make_path_option("--gene-sets", "FILE", "A GMT file, or a table of signature, symbol and perhaps direction.")
@click.option("--rule-type", metavar="TYPE", help="The score of a gene set: singscore (default), ssgsea or zscore.")
@shared.add_options(shared.method_options, shared.annotation_option, shared.chip_option)
@shared.make_output_option("TABLE", "A row for each signature and cohort as .tsv or .csv; or everything as .json.")
@shared.add_options(shared.report_options, shared.label_options, shared.seed_option, shared.common_options)
def compare_command(**options: Any) -> None:
    """Give each signature's AUC or concordance in each cohort and over all, and test it against the first.

    \b
      samescale compare north.tsv south.tsv --samples north.csv south.csv --label status --positive TB
          --signature tb.signature --gene-sets published.gmt -o comparison.tsv --report comparison.html
    """
    check_table_extension(options["output"])
    studies = shared.open_cohorts(options)
    outcome_names = "label", "positive", "rename", "group", "time", "event", "event_value"
    scoring_names = "signature", "gene_sets", "rule_type", "method", "reference_genes", "annotation", "seed"
    _emit_result(call_with_options(partial(ss.compare, studies), options, *outcome_names, *scoring_names), options)


@click.command(short_help="Measure how consistent and stable a study's diagnoses are.")
@shared.add_options(shared.inputs_argument, shared.make_samples_option(required=True))
@click.option("--label", metavar="COLUMN", help="The sheet's column of classes. For risk groups, give --time instead.")
@shared.follow_up_options
@click.option("--method", type=METHOD_TYPE, multiple=True, help="As for train. Repeat it to compare methods.")
@shared.reference_genes_option
@click.option("--rounds", type=click.IntRange(1), default=1000, metavar="N", help="Random cores (default 1000).")
@click.option("--core", type=click.IntRange(1), metavar="N", help="Samples in a core (default 20, or fewer).")
@shared.make_output_option("JSON", "All statistics as .json; or the main table as .tsv or .csv.")
@shared.add_options(shared.report_options, shared.chip_option, shared.annotation_option)
@shared.add_options(shared.label_options, shared.seed_option, shared.common_options)
def evaluate_command(**options: Any) -> None:
    """Train on many random cores of a study, and diagnose the other samples with and without the stored scale.

    \b
      samescale evaluate cels/ --samples samples.csv --label subtype --method rma --method vsn
    """
    check_table_extension(options["output"])
    study = shared.open_study(options)
    outcome_names = "label", "rename", "group", "time", "event", "event_value"
    option_names = *outcome_names, "method", "reference_genes", "rounds", "core", "seed"
    _emit_result(call_with_options(partial(ss.evaluate, study), options, *option_names), options)


def _emit_result(result: ss.Validation | ss.Comparison | ss.Evaluation, options: shared.Options) -> None:
    result = format_cli_result(result)
    if options["output"]:
        result.save(options["output"])
        print_output_path(options["output"])
    emit_report(result, options)
    click.echo(summaries.format_result_summary(result))
