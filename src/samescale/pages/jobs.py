"""The work behind each form. It makes the same library calls as the corresponding command."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from samescale.errors import StudyError
from samescale.pages.forms import UploadedForm
from samescale.runtime.adaptation.mix import STUDY_MIX, Mix
from samescale.runtime.inputs.study import Study, open_study
from samescale.runtime.samples.design import Design
from samescale.runtime.signature.diagnoses import Diagnoses
from samescale.runtime.signature.file import load_signature
from samescale.runtime.signature.signature import Signature


def diagnose_form(signature: Signature, form: UploadedForm) -> Diagnoses:
    transfer = "transfer" in form.text_fields
    study = signature.open_inputs(partial(_open_study, form), is_foreign=transfer)
    annotation = (form.list_paths("annotation") or None) if transfer else None
    patient = form.text_fields.get("patient")
    return signature.diagnose(study, transfer=transfer, annotation=annotation, patient=patient, scratch=form.directory)


def adapt_to_form(parent: Signature, form: UploadedForm) -> Signature:
    from samescale.runtime.adaptation.adapt import adapt

    return adapt(
        parent,
        parent.open_inputs(partial(_open_study, form), is_foreign=True),
        form.text_fields.get("label") or None,
        mix=_parse_class_proportions(form, parent.classes),
        annotation=form.list_paths("annotation") or None,
        method=form.text_fields.get("method") or None,
        reference_genes=form.text_fields.get("reference_genes") or None,
        vouch="vouch" in form.text_fields,
        scratch=form.directory,
    )


def extract_signature(form: UploadedForm) -> Signature | None:
    """Remove an uploaded signature from `form`, and return it."""
    paths = form.list_paths("signature") + list(filter(_is_signature_file, form.list_paths("files")))
    if not paths:
        return None
    if len(paths) > 1:
        raise StudyError(f"The upload has {len(paths)} signatures. Choose one.")
    [path] = paths
    signature = load_signature(path)
    path.unlink()
    return signature


def _is_signature_file(path: Path) -> bool:
    return path.suffix.lower() == ".signature" and path.is_file() and not path.name.startswith("._")


def _open_study(form: UploadedForm, design: Design | None) -> Study:
    if not (inputs := form.list_paths("files")):
        raise StudyError("No file was chosen. Choose or drop one first.")
    sheet, chip, annotation = form.get_path("samples"), form.get_path("chip"), form.list_paths("annotation") or None
    units = form.text_fields.get("units") or None
    return open_study(
        inputs, sheet, chip=chip, units=units, annotation=annotation, design=design, scratch=form.directory
    )


def _parse_class_proportions(form: UploadedForm, classes: Sequence[str]) -> Mix:
    texts = [form.text_fields.get(f"mix-{index}", "") for index in range(len(classes))]
    study_mix = STUDY_MIX if "study_mix" in form.text_fields else None
    try:
        return {name: float(text) for name, text in zip(classes, texts, strict=True)} if any(texts) else study_mix
    except ValueError:
        raise StudyError("“Expected mix” needs a number for each class, which may be 0, or must be empty.") from None
