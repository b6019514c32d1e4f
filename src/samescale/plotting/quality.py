"""Quality control figures: per-sample box plots and principal components."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from samescale.plotting import style
from samescale.plotting.result_types import select_color_columns
from samescale.quality.qc import Quality
from samescale.runtime.report.formatting import format_percent

_MAX_BOX_PLOT_LABELS = 50
_MAX_DATE_BINS = 7


def draw_figures(quality: Quality) -> dict[str, Figure]:
    samples = quality.samples
    figures = {"rle": _draw_box_plots(quality, [sample.rle for sample in samples], "RLE", 0)}
    if nuse := [sample.nuse for sample in samples if sample.nuse]:
        figures["nuse"] = _draw_box_plots(quality, nuse, "NUSE", 1)
    for column, title in style.format_labels(select_color_columns(quality)).items():
        figures[f"components:{column}"] = _draw_components(quality, quality.classes[column], title)
    if any(sample.scan_date for sample in samples):
        dates = [sample.scan_date.date().isoformat() if sample.scan_date else "" for sample in samples]
        figures["components_by_date"] = _draw_components(quality, _bin_dates(dates), "Scan date")
    flag_labels = ["flagged" if sample.flags else "not flagged" for sample in samples]
    figures["components"] = _draw_components(quality, flag_labels, "Quality", ["not flagged", "flagged"])
    return figures


def _draw_box_plots(quality: Quality, boxes: Sequence[Sequence[float]], label: str, reference_value: float) -> Figure:
    """Draw one horizontal box per sample, with the first sample at the top."""
    sample_count = len(boxes)
    height = 0.16 * sample_count if sample_count <= _MAX_BOX_PLOT_LABELS else 4.5
    figure, [axes] = style.create_subplots(0.9 + height)
    positions, quantiles = np.arange(1, sample_count + 1), np.array(boxes)
    is_flagged = np.array([bool(sample.flags) for sample in quality.samples])
    thickness = 0.7 * 72 * height / sample_count  # In points.
    for mask, color, min_linewidth in ((~is_flagged, "#7db7d8", 0), (is_flagged, style.RED, 1)):
        for quantile_indices, linewidth in (([0, 4], min(1, thickness / 2)), ([1, 3], thickness)):
            # One NaN-separated line for all boxes keeps the SVG small with thousands of samples.
            x = np.pad(quantiles[mask][:, quantile_indices], ((0, 0), (0, 1)), constant_values=np.nan).ravel()
            y = positions[mask].repeat(3)
            axes.plot(x, y, color=color, linewidth=max(linewidth, min_linewidth), solid_capstyle="butt")
    axes.plot(quantiles[:, 2], positions, "|", color=style.FOREGROUND_COLOR, markersize=max(thickness, 1.5))
    style.draw_reference_line(axes, (reference_value, reference_value), (0.4, sample_count + 0.6))
    if is_flagged.any():
        x, y = np.full(is_flagged.sum(), 1.02), positions[is_flagged]
        [handle] = axes.plot(x, y, "<", color=style.RED, transform=axes.get_yaxis_transform(), clip_on=False)
        style.add_legend(figure, [(handle, "flagged, for any reason")])
    axes.set(xlabel=label, ylim=(sample_count + 0.6 + sample_count / 200, 0.4 - sample_count / 200))
    axes.locator_params(axis="x", nbins=5)
    if sample_count <= _MAX_BOX_PLOT_LABELS:
        labels = style.format_labels((sample.sample for sample in quality.samples), 20)
        axes.set_yticks(positions, list(labels.values()))
    else:
        axes.set_ylabel("Sample, by its number in the table")
    return figure


def _bin_dates(dates: Sequence[str]) -> list[str]:
    """Replace each date with the label of its bin. There are at most `_MAX_DATE_BINS` bins of consecutive dates."""
    unique_dates = sorted(set(dates) - {""})
    names: dict[str, str] = {}
    for date_bin in np.array_split(unique_dates, min(len(unique_dates), _MAX_DATE_BINS)):
        names |= {date: f"{date_bin[0]} to {date_bin[-1]}" if len(date_bin) > 1 else date for date in date_bin.tolist()}
    return [names.get(date, "") for date in dates]


def _draw_components(quality: Quality, groups: Sequence[str], title: str, order: Sequence[str] = ()) -> Figure:
    figure, [axes] = style.create_subplots(3.5)
    scores = np.array([sample.components for sample in quality.samples])
    legend_entries = []
    for index, (name, label) in enumerate(style.format_labels(order or sorted(set(groups))).items()):
        members = scores[[group == name for group in groups]]
        [handle] = axes.plot(*members.T, **style.get_marker_style(index), markersize=7 if len(scores) < 100 else 4.5)
        legend_entries.append((handle, f"{label or 'not known'} ({len(members)})"))
    first, second = map(format_percent, quality.explained_variance_ratio)
    axes.set(xlabel=f"Component 1 ({first} of the variance)", ylabel=f"Component 2 ({second})")
    axes.set_title(title, fontsize=10)
    style.add_legend(figure, legend_entries)
    return figure
