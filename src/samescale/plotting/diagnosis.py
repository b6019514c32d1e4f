"""The overview figure of a batch of diagnoses."""

from typing import Any

from matplotlib.figure import Figure

from samescale.plotting import style
from samescale.runtime.report.parts.decision_rules import create_decision_rule_view
from samescale.runtime.signature.diagnoses import Diagnoses

_NO_CALL_STYLE: dict[str, Any] = {"color": style.GRAY, "marker": "x", "linestyle": "none"}


def draw_figures(diagnoses: Diagnoses) -> dict[str, Figure]:
    """Plot each sample's highest probability, or its score, against its distance."""
    signature = diagnoses.signature
    decision_view, labels = create_decision_rule_view(signature), style.format_labels(signature.classes)
    figure, [axes] = style.create_subplots(3.6)
    legend_entries = []
    for series_index, call in enumerate([*signature.classes, None]):
        members = (diagnosis for diagnosis in diagnoses if diagnosis.call == call)
        pairs = ((diagnosis.distance, decision_view.get_decision_value(diagnosis)) for diagnosis in members)
        points = [(distance, value) for distance, value in pairs if distance is not None and value is not None]
        marker_style = style.get_marker_style(series_index) if call else _NO_CALL_STYLE
        [handle] = axes.plot([x for x, _ in points], [y for _, y in points], **marker_style)
        legend_entries.append((handle, f"{labels[call] if call else 'no call'} ({len(points)})"))
    axes.set(ylabel=decision_view.decision_value_title)
    style.add_legend(figure, [*legend_entries, *style.draw_distance_limits(axes, signature.limits)])
    return {"overview": figure}
