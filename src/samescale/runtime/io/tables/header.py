"""Finding a table's header below any titles, notes and comments."""

import re
from collections.abc import Sequence

from samescale.errors import FormatError
from samescale.runtime.io.tables.cells import get_row_length, is_id_column_name

_Rows = dict[int, list[str]]  # The non-empty rows, by index.


def find_header(name: str, preview_rows: Sequence[Sequence[str]]) -> tuple[list[str], int]:
    """Return the header among the cleaned `preview_rows`, and the index of the next row.

    The header is the first row that is as wide as the table, with three exceptions: that row may be a wide note, with
    the header further down; the header may be the shorter row just above; and R writes no column name for row names, in
    which case an empty name is prepended.
    """
    rows = {i: list(row) for i, row in enumerate(preview_rows) if any(row)}
    indices = _find_non_comment_indices(rows)
    if not indices:
        raise FormatError(f"{name} is empty. Check that it is the right file and is not truncated.")
    last_row_lengths = sorted(get_row_length(rows[i]) for i in indices[len(indices) // 2 :])
    column_count = last_row_lengths[len(last_row_lengths) // 2]  # The high median.
    wide_indices = [i for i in indices if get_row_length(rows[i]) >= column_count]
    full_row_indices = [i for i in wide_indices if 2 * sum(map(bool, rows[i])) >= column_count] or indices
    first_index = full_row_indices[0]
    if (header_index := _find_header_below_notes(rows, full_row_indices, column_count)) is not None:
        return rows[header_index], header_index + 1

    if first_index != indices[0] and not _is_unambiguous_header(rows, first_index):
        previous_index = indices[indices.index(first_index) - 1]
        if _is_r_header(rows[previous_index], rows[first_index], column_count):
            return ["", *rows[previous_index]], previous_index + 1
        if _has_id_column_name(rows[previous_index]) and sum(map(bool, rows[previous_index])) > 1:
            return rows[previous_index], previous_index + 1

    return ["", *rows[first_index]] if _lacks_id_column_name(rows, first_index) else rows[first_index], first_index + 1


def _find_non_comment_indices(rows: _Rows) -> list[int]:
    """Lines such as "# made by…" and "#%key=value" are comments, but "#", "##" and "#id" may be column names."""
    # cBioPortal describes each column in four lines that start with #, one of which gives its type.
    has_type_comments = any(cells[0].upper() in ("#STRING", "#NUMBER", "#BOOLEAN") for cells in rows.values())

    def is_comment(cells: list[str]) -> bool:
        is_note = has_type_comments or get_row_length(cells) == 1 or re.match(r"#[ %]|##.|#.* = ", cells[0])
        return cells[0].startswith("#") and bool(is_note)

    return [i for i, cells in rows.items() if not is_comment(cells)]


def _find_header_below_notes(rows: _Rows, full_row_indices: list[int], column_count: int) -> int | None:
    """Find a header that follows notes and an empty row, or follows a row that names groups of columns."""
    first_index = full_row_indices[0]
    if _has_id_column_name(rows[first_index]):
        return None
    has_group_names = not all(rows[first_index][1:column_count])
    for i in full_row_indices[1:10]:
        if (i - 1 not in rows or (i == first_index + 1 and has_group_names)) and _is_unambiguous_header(rows, i):
            return i
    return None


def _has_id_column_name(cells: Sequence[str]) -> bool:
    return any(map(is_id_column_name, cells[:20]))


def _is_unambiguous_header(rows: _Rows, index: int) -> bool:
    """Check for an id column name that does not recur in its column, as a class named "patient" would."""
    following_rows = [row for i, row in rows.items() if i > index]
    id_column_names = [(j, cell) for j, cell in enumerate(rows[index][:20]) if is_id_column_name(cell)]
    return any(all(row[j : j + 1] != [cell] for row in following_rows) for j, cell in id_column_names)


def _is_r_header(cells: list[str], next_row: list[str], column_count: int) -> bool:
    is_title = cells[0].endswith(":") or (get_row_length(cells) == 1 and " " in cells[0])
    return get_row_length(cells) == column_count - 1 and len(cells) < len(next_row) and not is_title


def _lacks_id_column_name(rows: _Rows, index: int) -> bool:
    """Detect a header written by R that only appears full-width because the last column is mostly empty."""
    following_rows = [row for i, row in rows.items() if i > index]
    is_one_short = all(len(row) == len(rows[index]) + 1 for row in following_rows)
    return bool(rows[index][0]) and is_one_short and any(row[-1] for row in following_rows)
