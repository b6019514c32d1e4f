"""Cross-validation at a site: each sample is diagnosed by a signature that was adapted on the other folds."""

from dataclasses import replace
from typing import Unpack

import numpy as np

from samescale.errors import StudyError
from samescale.messages import format_count
from samescale.runtime.adaptation.gene_matching import warn_missing_genes
from samescale.runtime.adaptation.parameters import PARAMETERS
from samescale.runtime.adaptation.site import CheckMode, Site
from samescale.runtime.adaptation.transfer import has_class_statistics
from samescale.runtime.annotation.annotation import AnnotationInputs
from samescale.runtime.arrays import IntArray
from samescale.runtime.fitting.methods import ReferenceGenes
from samescale.runtime.inputs.study import Study
from samescale.runtime.metadata.labels import read_groups
from samescale.runtime.runner import Resources
from samescale.runtime.samples.design import Chip
from samescale.runtime.samples.fingerprints import Fingerprints
from samescale.runtime.samples.workspace import open_workspace
from samescale.runtime.signature.checks import Check
from samescale.runtime.signature.predictor import Diagnosis
from samescale.runtime.signature.signature import Signature
from samescale.runtime.signature.study_diagnosis import record_input_files
from samescale.runtime.warning_log import suppress_warnings, warn

STUDY_MIX_WARNING = (
    "The cohort is assumed to have the study's case mix. If it is a selected group, its calls are shifted."
)


def diagnose_with_adaptation(
    signature: Signature,
    study: Study,
    *,
    group_column: str | None = None,
    annotation: AnnotationInputs = None,
    method: str | None = None,
    reference_genes: ReferenceGenes = None,
    override_similarity_check: bool = False,
    **resources: Unpack[Resources],
) -> tuple[list[tuple[Diagnosis, Fingerprints]], tuple[Check, ...]]:
    """Return held-out diagnoses in the study's order, and the checks of the site.

    No label is used, and a group's samples share a fold. A rule without class statistics takes the cohort to be a group
    like the study's.
    """
    with open_workspace(**resources) as workspace:
        site = Site.load(
            signature, replace(study, skip_unreadable=True), workspace, annotation, method, reference_genes
        )
        fold_indices = assign_site_folds(site, read_patient_codes(site, study, group_column), None)
        if fold_indices is None:
            raise StudyError(
                f"Each sample needs {PARAMETERS.min_sample_count} usable samples of other patients to adapt on, but "
                f"the cohort has only {format_count(int(site.passed_qc.sum()), 'sample')}.",
                "Add samples.",
            )
        check: CheckMode = "override" if override_similarity_check else "enforce"
        diagnoses, checks = diagnose_held_out(site, fold_indices, None, check, signature.withholding_reason)
        if not has_class_statistics(signature.rule, site.summary):
            warn(STUDY_MIX_WARNING)
    results = {}
    for diagnosis, record in zip(diagnoses, site.store.records, strict=True):
        inputs = record_input_files(diagnosis.sample, study.source.get_sample_files(diagnosis.sample))
        results[diagnosis.sample] = replace(diagnosis, inputs=inputs), record.fingerprints
    note = "It cannot be read; the remarks say why."
    names = (name for name in study.samples if name in results or not study.skip_unreadable)
    return [results.get(name) or (Diagnosis(name, "unreadable", note=note), Fingerprints()) for name in names], checks


def read_patient_codes(site: Site, study: Study, group_column: str | None) -> IntArray:
    """Return a patient code for each of the site's samples. Duplicates of one scan have the same code."""
    store = site.store
    codes = read_groups(study.require_sheet(), group_column, store.names) if group_column else np.arange(len(store))
    for first, second in store.find_duplicates(include_near_duplicates=True):
        codes[codes == codes[second]] = codes[first]
    return codes


def assign_site_folds(site: Site, patient_codes: IntArray, labels: IntArray | None) -> IntArray | None:
    """Assign stratified group folds, or else leave one patient out. Return None if too few samples would remain."""
    _, first_indices, patient_indices = np.unique(patient_codes, return_index=True, return_inverse=True)
    patient_count, max_folds = len(first_indices), PARAMETERS.fold_count
    strata = np.zeros(patient_count, int) if labels is None else labels[first_indices]
    ranks = np.argsort(np.lexsort((np.random.default_rng(0).permutation(patient_count), strata)))
    is_array = isinstance(site.store.design, Chip)
    sufficient = PARAMETERS.sufficient_array_patient_count if is_array else PARAMETERS.sufficient_patient_count
    fold_count = next((k for k in range(2, max_folds) if patient_count * (k - 1) >= sufficient * k), max_folds)
    for fold_indices in (ranks[patient_indices] % fold_count, patient_indices):
        if site.passed_qc.sum() - np.bincount(fold_indices, site.passed_qc).max() >= PARAMETERS.min_sample_count:
            return fold_indices
    return None


def diagnose_held_out(
    site: Site, fold_indices: IntArray, labels: IntArray | None, check: CheckMode = "skip", withholding_reason: str = ""
) -> tuple[list[Diagnosis], tuple[Check, ...]]:
    """Return diagnoses in the store's order, and the result of the similarity check, which only the first fold runs."""
    diagnoses: dict[str, Diagnosis] = {}
    checks: tuple[Check, ...] = ()
    for fold in range(fold_indices.max() + 1):
        with suppress_warnings():  # A sample's own problems are in its diagnosis.
            adapted = site.adapt_to_samples(fold_indices != fold, labels, None, "skip" if fold else check)
        if adapted.checks:
            checks, withholding_reason = adapted.checks, withholding_reason or adapted.predictor.withholding_reason
            warn_missing_genes(site.parent, adapted.kept_indices)
        predictor = replace(adapted.predictor, withholding_reason=withholding_reason)
        diagnoses |= {result.sample: result for result in site.diagnose_samples(predictor, fold_indices == fold)}
    return [diagnoses[name] for name in site.store.names], checks
