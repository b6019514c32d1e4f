"""Legibility and export of figures."""

import itertools
import logging

import pytest
from matplotlib.text import Text
from studies import make_matrix, run_cli

import samescale as ss
from samescale.cli import main

_MOBILE_FIGURE_WIDTH_PIXELS = 358  # In a viewport of 390 pixels.


@pytest.mark.parametrize("kind", ["training", "diagnosis", "validation", "evaluation", "quality"])
def test_text_is_at_least_10_pixels_on_mobile_viewport(results, kind):
    for figure in ss.figures(results[kind]).values():
        min_font_size = min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text())
        assert min_font_size * _MOBILE_FIGURE_WIDTH_PIXELS / (72 * figure.get_figwidth()) >= 10


@pytest.mark.filterwarnings("ignore:Glyph")
def test_long_legend_labels_are_unique_and_do_not_overlap_or_overflow():
    values, sheet = make_matrix((4, 4, 4, 4), 60)
    names = [f"Diffuse large B-cell lymphoma, {kind} type, not otherwise specified" for kind in ("ABC", "GCB")]
    names += [f"弥漫性大B细胞淋巴瘤的{kind}亚型且非特指型的病例组" for kind in ("生发中心", "活化细胞")]
    sheet["class"] = sheet["class"].map(lambda name: names[int(name[1])])
    figure = ss.figures(ss.train(ss.open_study(values, sheet), "class", threshold=0.5))["centroids"]
    figure.draw_without_rendering()
    labels = figure.legends[0].get_texts()
    boxes = [label.get_window_extent() for label in labels]
    assert len({label.get_text() for label in labels}) == 4
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    assert all(0 <= box.x0 < box.x1 <= figure.bbox.x1 for box in boxes)


def test_every_command_with_report_option_has_figures_option():
    for command in main.commands.values():
        options = {option.name for option in command.params}
        assert ("report" in options) == ("figures" in options)


def test_saved_figures_are_deterministic_and_do_not_overwrite_edited_files(signature_file, later, tmp_path):
    output_directory = tmp_path / "new" / "figures"
    arguments = "diagnose", signature_file, later / "S101.CEL", "--figures", output_directory
    run_cli(*arguments)
    saved = {path.name: path.read_bytes() for path in output_directory.glob("diagnosis-*")}
    assert saved["diagnosis-overview.pdf"].startswith(b"%PDF") and b"/Type3" not in saved["diagnosis-overview.pdf"]
    assert saved["diagnosis-overview.png"].startswith(b"\x89PNG")
    run_cli(*arguments)
    assert {path.name: path.read_bytes() for path in output_directory.glob("diagnosis-*")} == saved

    (output_directory / "diagnosis-overview.pdf").write_bytes(b"edited")
    assert "edited" in run_cli(*arguments, "-o", tmp_path / "calls.csv", expected_exit_code=1).stderr
    assert (output_directory / "diagnosis-overview.pdf").read_bytes() == b"edited" and not (
        tmp_path / "calls.csv"
    ).exists()
    assert (
        "not a writable directory"
        in run_cli(*arguments[:-1], output_directory / "diagnosis-overview.png", expected_exit_code=1).stderr
    )


def test_column_names_give_unique_file_names_inside_output_directory(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("samescale.plotting.export._PNG_DPI", 30)
    values, sheet = make_matrix((3, 3), 40)
    classes = sheet.pop("class")
    sheet = sheet.assign(**{"../a/b": classes, "A:B": classes + "\U00020000\U0003134a"})
    with caplog.at_level(logging.WARNING):
        paths = ss.save_figures(ss.qc(ss.open_study(values, sheet)), tmp_path)
    assert len({path.name.casefold() for path in paths}) == 8
    assert all(path.parent == tmp_path and path.is_file() for path in paths)
    assert "show boxes" in caplog.text
