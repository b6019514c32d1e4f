"""Detecting clinical measurements among a plain table's features, through which an outcome could enter a rule.

People add them before or after the genes, so only the features at both ends are candidates.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from samescale.messages import Option, format_quoted_list
from samescale.runtime.annotation.ids import is_control
from samescale.runtime.arrays import IntArray, subsample_evenly
from samescale.runtime.inputs.matrices.column_kinds import split_words
from samescale.runtime.inputs.matrices.matrix import ExpressionMatrix
from samescale.runtime.warning_log import warn

# Not "class" or "group", which also occur in names such as "MHC class I".
_CLINICAL_WORD = re.compile(
    r"\b(batch|age|sex|gender|status|time|event|stage|grade|size|weight|height|bmi|score|risk"
    r"|os|[dpr]fs|dmfs|surv(ival)?|follow(up)?|futime|fustat|days?|weeks?|months?|years?|dead|death|censor(ed)?|relapse"
    r"|recurrence|metastasis|respon(se|der)|outcome|diagnosis|disease|subtype|treatment|smok(er|ing)|purity)\b"
)
# Clinical tests and scores that are written like gene symbols. Some are symbols too, so only their position tells.
_TEST_NAME = re.compile(
    r"(HS)?CRP|[FT]?PSA|AFP|ALB|CEA|CA-?(125|19-?9|15-?3)|LDH|ALT|AST|ALP|GGT|WBC|RBC|HGB|HB|HBA1C|PLT|ESR|TSH|PTH|BNP"
    r"|PCT|INR|[HL]DL|NLR|ER|PR|HER2|KI-?67|PD-?L1|ECOG|KPS|IPI|NPI|TMB|MSI|SOFA|SLEDAI|DAS28"
)
# The first pattern that is found in a name gives its style. Human symbols have the last, and mouse symbols "title".
_NAME_STYLES = {
    "accession": re.compile("[0-9]{4}|_at$"),
    "lower": re.compile("^[a-z]"),
    "phrase": re.compile("[ _]"),
    "title": re.compile("^[A-Z][a-z]"),
    "upper": re.compile(""),
}


class ClinicalFeatureParameters(Struct, frozen=True):
    outer_feature_count: int = 20  # At each end of the table.
    max_inner_feature_count: int = 1000
    max_style_share: float = 0.25  # Of the features. A more common style is one of the table's gene names.
    sample_counts: tuple[int, int] = 8, 30  # The least and the most by which integers are told from fractions.


PARAMETERS = ClinicalFeatureParameters()


def find_clinical_features(matrix: ExpressionMatrix) -> tuple[set[str], tuple[str, ...]]:
    """Return the ids that are not expression, and those whose names leave that in doubt. A warning lists each."""
    ids, outer_count = matrix.get_feature_ids(), PARAMETERS.outer_feature_count
    rows = np.arange(len(ids))
    inner_rows = subsample_evenly(rows[outer_count:-outer_count], PARAMETERS.max_inner_feature_count)
    rows = np.unique(np.concatenate([rows[:outer_count], inner_rows, rows[-outer_count:]]))
    names = [ids[row] for row in rows.tolist()]
    outer_names, inner_names = names[:outer_count] + names[-outer_count:], names[outer_count:-outer_count]
    outer_names = [name for name in dict.fromkeys(outer_names) if name and not is_control([name])[0]]

    clinical = [name for name in outer_names if _CLINICAL_WORD.search(split_words(name))]
    are_titles = 2 * sum(" " in name for name in names) > len(names)  # Such as "early growth response 1".
    if are_titles or 2 * len(clinical) > len(names) or _CLINICAL_WORD.search(split_words(" ".join(inner_names))):
        clinical = []
    style_counts = Counter(map(_get_name_style, names))
    inner_styles = {_get_name_style(name) for name in inner_names if not re.search("[0-9]", name)}
    doubtful = [
        name
        for name in outer_names
        if not (re.search("[0-9]", name) or (style := _get_name_style(name)) in inner_styles)
        and style_counts[style] < PARAMETERS.max_style_share * len(names)
    ]
    doubtful += _find_outermost_test_names(names, {*clinical, *doubtful})
    clinical += _find_other_number_types(matrix, rows, names, {*clinical, *doubtful})
    doubtful = [name for name in doubtful if name not in clinical]
    if clinical:
        names_text = format_quoted_list(dict.fromkeys(clinical))
        warn(f"Left out features of {matrix.name} whose names or values are not those of genes: {names_text}.")
    if doubtful:
        warn(
            f"These features of {matrix.name} may be clinical measurements, by their names and positions, so no "
            f"rule is trained on them: {format_quoted_list(doubtful)}.",
            "If one is a gene, name it like the others and put it among them.",
            t"Move anything else to a sheet, and give it with {Option('samples')}.",
        )
    return set(clinical), tuple(doubtful)


def _find_outermost_test_names(names: Sequence[str], suspects: set[str]) -> list[str]:
    """Return the names of tests that lie before or after all genes, unless they are in the genes' sorted order."""
    names = [name for name in names if name not in suspects]
    gene_indices = [index for index, name in enumerate(names) if not _TEST_NAME.fullmatch(name)]
    if 2 * len(gene_indices) <= len(names) or names == sorted(names):
        return []
    return names[: gene_indices[0]] + names[gene_indices[-1] + 1 :]


def _get_name_style(name: str) -> str:
    return next(style for style, pattern in _NAME_STYLES.items() if pattern.search(name))


def _find_other_number_types(
    matrix: ExpressionMatrix, rows: IntArray, names: Sequence[str], suspects: set[str]
) -> list[str]:
    """Return the outermost `names` if they alone have only integers, or they alone have fractions.

    `rows` has the matrix row of each name. The `suspects` may have either type of number.
    """
    min_count, max_count = PARAMETERS.sample_counts
    if len(matrix.samples) < min_count:
        return []
    samples = sorted(range(len(matrix.samples)), key=matrix.samples.__getitem__)
    values = np.array([matrix.values.read_compact(i)[rows] for i in subsample_evenly(np.array(samples), max_count)])
    is_variable, has_fractions = np.fmax.reduce(values) > np.fmin.reduce(values), (values % 1 > 0).any(0)
    is_atypical = is_variable & (has_fractions != (2 * has_fractions[is_variable].sum() > is_variable.sum()))
    [gene_indices] = np.nonzero(is_variable & ~is_atypical & ~np.isin(names, [*suspects]))
    [indices] = np.nonzero(is_atypical)
    if not 0 < len(indices) <= min(PARAMETERS.outer_feature_count, PARAMETERS.max_style_share * len(gene_indices)):
        return []
    is_among_genes = ((indices > gene_indices[0]) & (indices < gene_indices[-1])).any()
    atypical_names = [names[index] for index in indices.tolist()]
    return [] if is_among_genes or is_control(atypical_names).any() else atypical_names
