"""Text for the compatibility distance, its limits and the diagnosis statuses."""

from collections.abc import Mapping, Sequence

from samescale.runtime.report.blocks import Cell, Fact, Footnote, Section, Table, TableRows
from samescale.runtime.report.formatting import MISSING_VALUE_TEXT, abbreviate_names, join_sentences
from samescale.runtime.report.parts.decision_rules import build_gauge, create_decision_rule_view
from samescale.runtime.signature.diagnoses import Diagnoses
from samescale.runtime.signature.predictor import Diagnosis
from samescale.runtime.signature.signature import Signature

_PROVISIONAL_DEFINITION = "A call for a single sample that was transferred from another platform. It is less reliable."


def format_distance_definition(signature: Signature) -> str:
    return signature.compatibility.distance_definition.format(reference="site's" if signature.adaptation else "study's")


def format_distance(value: float) -> str:
    return f"{value:,.3f}"


def build_limits_fact(signature: Signature) -> Fact:
    limits = signature.limits
    text = f"unusual above {format_distance(limits.unusual)}, incompatible above {format_distance(limits.incompatible)}"
    return Fact("Distance limits", text)


def build_status_facts(signature: Signature) -> list[Fact]:
    """Return each diagnosis status with its definition for `signature`."""
    limits = signature.limits
    abstention_reasons = [
        *(["this signature withholds every call"] if signature.withholding_reason else []),
        *(["the sample resembles none of the classes"] if signature.class_profiles else []),
        *create_decision_rule_view(signature).abstention_reasons,
        "the call would depend on a value far outside the study's range",
    ]
    return [
        Fact("ok", f"A call. The sample's distance is at most {format_distance(limits.unusual)}."),
        Fact("unusual", "A call, with a warning: the distance is larger than in most of the study."),
        *([] if signature.find_transfer_obstacle() else [Fact("provisional", _PROVISIONAL_DEFINITION)]),
        Fact("indeterminate", f"No call: {', or '.join(abstention_reasons)}."),
        Fact(
            "incompatible",
            f"No call: the distance is over {format_distance(limits.incompatible)}, the sample is defective, of "
            "another tissue or lacks too many genes, or its chip, features or units differ.",
        ),
        Fact("unreadable", "No call: the file cannot be read."),
    ]


def format_likelihood_note(signature: Signature) -> str:
    if (limit := signature.limits.neg_log_likelihood) is None:
        return ""
    return f"Under VSN, 95% of the study's samples have a negative log-likelihood of at most {limit:,.6g}."


def build_compatibility_section(signature: Signature, diagnosis: Diagnosis) -> Section | None:
    """Return the patient page's section on the distance, or None if `diagnosis` has no distance."""
    if diagnosis.distance is None:
        return None
    boundaries = signature.limits.unusual, signature.limits.incompatible
    gauge = build_gauge(["similar", "unusual", "incompatible"], boundaries, diagnosis.distance, 0, 2 * boundaries[1])
    text = (
        f"Its distance is {format_distance(diagnosis.distance)}. Samples are unusual above "
        f"{format_distance(boundaries[0])}, and get no call above {format_distance(boundaries[1])}."
    )
    if diagnosis.likelihood_ok is not None:
        text = join_sentences(
            text, format_likelihood_note(signature), f"This one has {diagnosis.neg_log_likelihood:,.6g}."
        )
    return Section(f"Distance from the {'site' if signature.adaptation else 'study'}", [gauge, Footnote(text)])


def build_confusion_table(classes: Sequence[str], rows: Sequence[Sequence[int]], no_call_column_name: str) -> Table:
    """Each of `rows` has a count per class, then the no-call count, whose column is omitted if it is all zero."""
    column_count = len(classes) + any(row[-1] for row in rows if len(row) > len(classes))
    column_names = [*(f"called {label}" for label in abbreviate_names(classes, 24).values()), no_call_column_name][
        :column_count
    ]
    cells = (
        [
            Cell(
                f"{count:,}",
                css_class="correct" if call_index == true_index else "incorrect",
                color_intensity=count / (sum(row) or 1),
            )
            for call_index, count in enumerate(row[:column_count])
        ]
        for true_index, row in enumerate(rows)
    )
    table_rows: TableRows = [
        [name, *counts, f"{sum(row):,}"] for name, counts, row in zip(classes, cells, rows, strict=True)
    ]
    return Table(["True class", *column_names, "All"], table_rows)


def build_calls_table(
    diagnoses: Diagnoses, labels: Mapping[str, str] | None = None, *, with_links: bool = False
) -> Table:
    """Return one row per diagnosis. With `with_links`, each sample name links to its patient page."""
    decision_view, class_labels = (
        create_decision_rule_view(diagnoses.signature),
        abbreviate_names(diagnoses.signature.classes, 36),
    )
    rows = []
    for number, diagnosis in enumerate(diagnoses, 1):
        true_class = (labels or {}).get(diagnosis.sample)
        call = Cell(class_labels[diagnosis.call] if diagnosis.call else "no call")
        if diagnosis.call and true_class and true_class != diagnosis.call:
            call = Cell(call.text, "wrong", "flagged")
        row: list[str | Cell] = [Cell(diagnosis.sample, anchor_id=f"sample-{number}" if with_links else ""), call]
        row += [class_labels[true_class] if true_class else MISSING_VALUE_TEXT] if labels else []
        row.append(Cell(diagnosis.status, css_class="" if diagnosis.status == "ok" else "flagged"))
        if diagnosis.scores or diagnosis.risk is not None:
            row += decision_view.build_score_cells(diagnosis, class_labels)
        else:
            row += [MISSING_VALUE_TEXT] * len(decision_view.score_column_names)
        if not diagnoses.transferred:
            row.append(MISSING_VALUE_TEXT if diagnosis.distance is None else format_distance(diagnosis.distance))
        rows.append(row)
    text_column_names = ["Sample", "Call", *(["True class"] if labels else []), "Status"]
    number_column_names = [*decision_view.score_column_names, *([] if diagnoses.transferred else ["Distance"])]
    return Table([*text_column_names, *number_column_names], rows, len(text_column_names))
