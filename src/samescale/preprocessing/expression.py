"""Tables with a value for each feature and sample. They use bounded memory until they are converted to an array."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from samescale.errors import OutputError, import_extra
from samescale.messages import format_count
from samescale.runtime.arrays import FloatArray
from samescale.runtime.block_matrix import BlockMatrix
from samescale.runtime.compatibility.fitting import fit_compatibility
from samescale.runtime.inputs.study import Study
from samescale.runtime.io.atomic import check_outputs, replace_atomically
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.io.tables.cells import escape_formula
from samescale.runtime.io.tables.writer import SEPARATORS, get_output_format
from samescale.runtime.samples.informative_features import MIN_SAMPLE_COUNT
from samescale.runtime.samples.privacy import DuplicateSamplesError
from samescale.runtime.scales.base import Scale
from samescale.runtime.settings import PathLike

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


def get_expression_format(path: Path) -> str:
    """Return the format for the suffix of `path`, so that it can be validated before any computation."""
    if path.suffix.lower() == ".h5ad":
        import_extra("anndata", "anndata")
        return "h5ad"
    return get_output_format(path)


def write_h5ad(path: Path, annotations: Any, blocks: Iterable[NDArray[Any]]) -> None:
    """Write an AnnData that has no X yet, then fill X from consecutive blocks of features."""
    h5py = import_extra("h5py", "anndata")
    with replace_atomically(path) as partial:
        annotations.write_h5ad(partial, convert_strings_to_categoricals=False)
        with h5py.File(partial, "r+") as file:
            values = file.create_dataset("X", annotations.shape, np.float64)
            values.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
            start = 0
            for block in blocks:
                values[:, start : start + len(block)] = block.T
                start += len(block)


@dataclass(frozen=True, eq=False, repr=False)
class FeatureTable:
    """Features x samples."""

    _scale: Scale
    _study: Study
    _matrix: BlockMatrix
    _convert: Callable[[FloatArray], NDArray[Any]]
    _scratch: ScratchDirectory  # This reference keeps the files of `_matrix` from being deleted.

    @property
    def scale(self) -> Scale:
        return self._scale

    @property
    def features(self) -> tuple[str, ...]:
        """The feature ids, in row order."""
        return self._scale.design.features

    @property
    def samples(self) -> tuple[str, ...]:
        """The sample names, in column order."""
        return self._study.samples

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Yield consecutive blocks of rows, for tables that do not fit in memory."""
        return map(self._convert, self._matrix.iter_blocks())

    def to_numpy(self) -> NDArray[Any]:
        """Return an array (features, samples)."""
        return self._convert(np.ascontiguousarray(self._matrix.read_rows(range(len(self.features)))))

    def to_pandas(self) -> pd.DataFrame:
        """Return a frame with features in rows and samples in columns."""
        import pandas as pd

        index = pd.Index(self.features, name=self._index_name)
        return pd.DataFrame(self.to_numpy(), index, list(self.samples), copy=False)

    def to_anndata(self) -> Any:
        """Return an AnnData, which has samples in rows, with the sample sheet in `.obs`."""
        data = self._build_empty_anndata()
        data.X = np.ascontiguousarray(self.to_numpy().T)
        return data

    def save(self, path: PathLike) -> None:
        """Write .tsv, .csv (either with .gz), .parquet, .json or .h5ad."""
        path = Path(path)
        check_outputs([path], self._study.files)
        if get_expression_format(path) != "h5ad":
            from samescale.dataset.frame_writer import write_frames  # It imports polars.

            write_frames(path, self._iter_frames(escapes_formulas=get_output_format(path) in SEPARATORS))
        elif self._convert(np.zeros((1, 1))).dtype.kind != "f":
            raise OutputError(f"{path} cannot hold strings. Write the calls as .tsv, .csv or .parquet.")
        else:
            write_h5ad(path, self._build_empty_anndata(), self.blocks())

    @property
    def _index_name(self) -> str:
        return self._scale.design.feature_noun

    def _iter_frames(self, *, escapes_formulas: bool) -> Iterator[pl.DataFrame]:
        import polars as pl

        id_column_name, features, samples, start = self._index_name, self.features, self.samples, 0
        if escapes_formulas:
            features, samples = tuple(map(escape_formula, features)), tuple(map(escape_formula, samples))
        while id_column_name in samples:
            id_column_name += "_id"
        for block in self.blocks():
            columns: dict[str, Any] = {id_column_name: features[start : start + len(block)]}
            columns.update(zip(samples, np.ascontiguousarray(block.T), strict=True))
            yield pl.DataFrame(columns, nan_to_null=block.dtype.kind == "f" and bool(np.isnan(block).any()))
            start += len(block)

    def _build_empty_anndata(self) -> Any:
        import pandas as pd

        columns = self._study.sheet.columns if self._study.sheet else {}
        # "/" is the group separator of HDF5.
        obs = pd.DataFrame({key.replace("/", "_"): list(cells) for key, cells in columns.items()}, list(self.samples))
        return import_extra("anndata", "anndata").AnnData(obs=obs, var=pd.DataFrame(index=list(self.features)))

    def __repr__(self) -> str:
        size = f"{format_count(len(self.features), self._index_name)} x {format_count(len(self.samples), 'sample')}"
        return f"<{type(self).__name__} of {size}, method {self._scale.method}>"


@dataclass(frozen=True, eq=False, repr=False)
class Expression(FeatureTable):
    """Preprocessed values: log2, except MAS5's linear signals and whatever `none` was given."""

    detection: FeatureTable | None = None  # MAS5's p-values, if they were requested.
    calls: FeatureTable | None = None  # The same as P, M and A.
    refused: dict[str, str] = field(default_factory=dict)  # The samples that a stored scale rejected, with the reasons.
    remarks: tuple[str, ...] = ()  # The warnings that were logged.
    _is_added_on: bool = False

    @cached_property
    def scale(self) -> Scale:
        """The scale of these values. If it was fitted to them, it includes a compatibility check for later samples."""
        scale = self._scale
        if self._is_added_on or scale.n_samples < MIN_SAMPLE_COUNT:
            return scale
        try:
            compatibility, _ = fit_compatibility(
                self._matrix, scale.design.informative, self.samples, match_moments=scale.preserves_sample_moments
            )
        except DuplicateSamplesError:
            return replace(scale, is_fitted_to_duplicates=True)
        return replace(scale, compatibility=compatibility)
