"""A signature's self-test. Its sample is synthesized from the signature, and contains no patient data."""

import gzip
import logging
import math
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from samescale.runtime import extensions
from samescale.runtime.inputs.study import open_study
from samescale.runtime.io.atomic import write_file_atomically
from samescale.runtime.io.cel import MAX_INTENSITY, CelHeader
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.io.tables.writer import format_delimited
from samescale.runtime.samples.design import Chip
from samescale.runtime.signature.signature import Signature
from samescale.runtime.warning_log import log, suppress_warnings

_BACKGROUND_INTENSITY = 50
_TOLERANCE = 1e-6  # The last digit of a logarithm varies between CPUs.
_COMPARED_FIELD_NAMES = "call", "status", "distance", "scores", "probabilities", "risk", "percentile"


def build_self_test(signature: Signature) -> tuple[bytes, dict[str, Any]]:
    """Return the content of the synthetic sample, and its file name and result with the signature's checksum."""
    file_name, content = generate_synthetic_sample(signature)
    with ScratchDirectory() as scratch, suppress_warnings(), ExitStack() as stack:
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.WARNING)  # INFO messages about the synthetic sample would confuse the publisher.
        write_file_atomically(scratch.path / file_name, content)
        result = compute_self_test_result(signature, scratch.path / file_name)
    return content, {"checksum": signature.checksum, "sample": file_name} | result


def generate_synthetic_sample(signature: Signature) -> tuple[str, bytes]:
    """Return the name and content of a compatible sample file, shifted towards the first class or score."""
    design, rule = signature.scale.design, signature.rule
    expression = signature.compatibility.synthesize_expression()
    if profiles := signature.class_profiles:
        # The reference ranges span every class, so their noise can exceed the limit of the class distance.
        noise = expression[profiles.features] - np.average(profiles.means, 0, profiles.sizes)
        expression[profiles.features] = profiles.means[0] + noise.clip(-profiles.spreads / 2, profiles.spreads / 2)
    else:
        direction = rule.coefficients[:, 0] / (np.abs(rule.coefficients[:, 0]).max() or 1)
        expression[rule.genes] = rule.center + rule.spread * direction
    raw_values = signature.scale.synthesize_raw_values(expression)
    if not isinstance(design, Chip):
        raw_values = -raw_values if design.units == "delta-ct" else raw_values
        rows = ((name, float(f"{value:.6g}")) for name, value in zip(design.features, raw_values, strict=True))
        return "synthetic.tsv", format_delimited(("feature", "synthetic"), rows, "\t").encode()
    intensities = np.full(design.columns * design.rows, float(_BACKGROUND_INTENSITY))
    intensities[design.pm] += np.minimum(np.round(raw_values, 1), MAX_INTENSITY / 2)
    header = CelHeader("XDA", design.chip_type, design.columns, design.rows, None)
    content = extensions.serialize_cel(header, intensities, np.zeros(len(intensities)))
    return "synthetic.CEL.gz", gzip.compress(content, 6, mtime=0)


def compute_self_test_result(signature: Signature, path: Path) -> dict[str, Any]:
    """Return the diagnosis and the rule's raw scores, which test the arithmetic even if there is no call."""
    design, rule = signature.scale.design, signature.rule
    study = open_study(path, design=design, units=design.units or None)
    [diagnosis] = signature.diagnose(study)
    [read_sample] = study.create_readers(design)
    scores = rule.compute_sample_scores(signature.scale.apply(read_sample(), skip_checks=True).values)
    scores_by_name = dict(zip(rule.classes if len(scores) > 1 else ["risk"], scores.tolist(), strict=True))
    return {key: getattr(diagnosis, key) for key in _COMPARED_FIELD_NAMES} | {"rule_scores": scores_by_name}


def find_self_test_mismatches(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> list[str]:
    """Describe each value of `actual` that differs from `expected`."""
    keys = [key for key in actual if not _is_close(actual[key], expected.get(key))]
    return [f"the {key} {actual[key]}, not {expected.get(key)}" for key in keys]


def _is_close(value: Any, expected: Any) -> bool:
    if isinstance(value, dict) and isinstance(expected, dict):
        return value.keys() == expected.keys() and all(_is_close(value[key], expected[key]) for key in value)
    if isinstance(value, int | float) and isinstance(expected, int | float):
        return math.isclose(value, expected, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    return value == expected
