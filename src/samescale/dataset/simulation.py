"""Simulated studies, written as real CEL and CDF files. The demo, the tests and the benchmarks use them."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import compress

import numpy as np

from samescale.layouts.formats.layout import Layout
from samescale.runtime.arrays import FloatArray
from samescale.runtime.io.cel import CelHeader, xda
from samescale.runtime.io.tables.writer import format_delimited

PIXELS_PER_CELL = 25
_ALGORITHM_PARAMETERS = "Percentile:75;CellMargin:2;OutlierHigh:1.500;OutlierLow:1.004"
_CELL_HEADER = "X Y PROBE FEAT QUAL EXPOS POS CBASE PBASE TBASE ATOM INDEX CODONIND CODON REGIONTYPE REGION"
# CBASE, PBASE and TBASE of a PM and its MM. makecdfenv distinguishes them only if all four bases occur.
_BASES = [(f"{t}\t{p}\t{t}", f"{t}\t{t}\t{t}") for t, p in zip("ACGT", "TGCA", strict=True)]


def serialize_text_cdf(layout: Layout) -> bytes:
    """Return `layout` as a text CDF. A layout has no probe sequences, so the bases are placeholders."""
    unit_count = len(layout.probesets)
    parts = [
        "[CDF]\nVersion=GC3.0\n\n"
        f"[Chip]\nName={layout.name.partition('.')[0]}\nRows={layout.rows}\nCols={layout.columns}\n"
        f"NumberOfUnits={unit_count}\nMaxUnit={unit_count}\nNumQCUnits=0\nChipReference=\n"
    ]
    header = _CELL_HEADER.replace(" ", "\t")
    mm = np.full(len(layout.pm), -1) if layout.mm is None else layout.mm
    for unit, name in enumerate(layout.probesets, 1):
        probes = slice(layout.starts[unit - 1], layout.starts[unit])
        pairs = list(zip(layout.pm[probes].tolist(), mm[probes].tolist(), strict=True))
        cells = [
            (atom, cell, bases)
            for atom, pair in enumerate(pairs)
            for cell, bases in zip(pair, _BASES[(probes.start + atom) % 4], strict=True)
            if cell >= 0
        ]
        counts = f"NumAtoms={len(pairs)}\nNumCells={len(cells)}"
        parts.append(
            f"\n[Unit{unit}]\nName=NONE\nDirection=1\n{counts}\nUnitNumber={unit}\nUnitType=3\nNumberBlocks=1\n"
            f"\n[Unit{unit}_Block1]\nName={name}\nBlockNumber=1\n{counts}\n"
            f"StartPosition=0\nStopPosition={len(pairs) - 1}\nCellHeader={header}\n"
        )
        for number, (atom, cell, bases) in enumerate(cells, 1):
            probe = f"{cell % layout.columns}\t{cell // layout.columns}\tN\tcontrol\t{name}"
            parts.append(f"Cell{number}={probe}\t{atom}\t13\t{bases}\t{atom}\t{cell}\t-1\t-1\t99\t\n")
    return "".join(parts).replace("\n", "\r\n").encode("latin-1")


def serialize_cel(header: CelHeader, intensities: FloatArray, standard_deviations: FloatArray) -> bytes:
    """Return an XDA CEL file with each cell's mean intensity and standard deviation."""
    cells = np.empty(header.cell_count, xda.CELL_DTYPE)
    cells["mean"], cells["deviation"], cells["pixels"] = intensities, standard_deviations, PIXELS_PER_CELL
    texts = ["\n".join(format_header_lines(header)) + "\n", "Percentile", _ALGORITHM_PARAMETERS]
    dimensions = struct.pack("<3i", header.rows, header.columns, header.cell_count)
    text_fields = b"".join(struct.pack("<i", len(text)) + text.encode("latin-1") for text in texts)
    return b"".join([xda.MAGIC, dimensions, text_fields, struct.pack("<iIIi", 2, 0, 0, 0), cells.tobytes()])


def format_dat_header(header: CelHeader) -> str:
    date = f"{header.scan_date:%m/%d/%y %H:%M:%S}" if header.scan_date else " " * 17
    chip = f"{header.chip_type}.1sq" if header.chip_type else ""
    scan = f"CLS={header.columns:<5}RWS={header.rows:<5}XIN=3  YIN=3  VE=17        2.0 {date}"
    return f"[0..65535]  simulated:{scan}    \x14  \x14 {chip} " + "\x14  " * 7 + "\x14 6"


def format_header_lines(header: CelHeader) -> list[str]:
    x, y = header.columns, header.rows
    return [
        *(f"Cols={x}", f"Rows={y}", f"TotalX={x}", f"TotalY={y}", "OffsetX=0", "OffsetY=0"),
        *("GridCornerUL=0 0", f"GridCornerUR={x} 0", f"GridCornerLR={x} {y}", f"GridCornerLL=0 {y}"),
        *("Axis-invertX=0", "AxisInvertY=0", "swapXY=0", f"DatHeader={format_dat_header(header)}"),
        *("Algorithm=Percentile", f"AlgorithmParameters={_ALGORITHM_PARAMETERS}"),
    ]


@dataclass(frozen=True)
class Simulator:
    """Simulates a chip and a tissue. Intensity = offset + gain * (affinity * abundance * noise + background)."""

    chip_type: str = "Simulated"
    probeset_count: int = 400
    probes_per_probeset: int = 11
    shape: tuple[int, int] | None = None  # Columns and rows; by default the smallest square.
    has_mismatches: bool = True
    marker_count: int = 15  # Upregulated genes per class.
    effect_size: float = 1.0  # Their log2 fold change.
    seed: int = 0
    first_class_is_baseline: bool = False  # If true, the first class has no upregulated genes.

    @cached_property
    def layout(self) -> Layout:
        size = self.probeset_count * self.probes_per_probeset
        columns, rows = self.shape or (math.isqrt(2 * size) + 1,) * 2
        cells = self._create_rng("layout").permutation(columns * rows).astype(np.int32)
        names = tuple(f"{100000 + number}_at" for number in range(self.probeset_count))
        starts = np.arange(self.probeset_count + 1) * self.probes_per_probeset
        mm = cells[size : 2 * size] if self.has_mismatches else None
        return Layout(f"{self.chip_type}.cdf", columns, rows, names, starts, cells[:size], mm)

    def simulate_intensities(
        self, array_number: int, class_index: int = 0, *, tissue: int = 0, gain: float | None = None, offset: float = 30
    ) -> FloatArray:
        """Simulate an array's raw cell intensities. The scanner's `gain` is random unless it is given."""
        rng = self._create_rng("array", array_number)
        expression = self._simulate_expression(rng, class_index, tissue)
        layout = self.layout
        specific_signal = np.exp2(np.minimum(expression, 14).repeat(self.probes_per_probeset) + self._affinities)
        signal = np.full(layout.columns * layout.rows, 10.0)
        signal[layout.pm] += specific_signal
        if layout.mm is not None:
            signal[layout.mm] += 0.3 * specific_signal
        signal = signal * rng.lognormal(0, 0.12, len(signal)) + rng.normal(30, 6, len(signal))
        gain = rng.lognormal(0, 0.3) if gain is None else gain
        return np.clip(offset + gain * signal, 1, 65000)

    def build_cel(self, intensities: FloatArray, *, day: int = 0) -> bytes:
        """Build a CEL file with integer means and one-decimal standard deviations, as a scanner writes them."""
        scan_date = datetime(2020, 1, 6, 9) + timedelta(days=day)
        header = CelHeader("XDA", self.chip_type, self.layout.columns, self.layout.rows, scan_date)
        relative_sds = self._create_rng("deviation", int(intensities[0] * 1000)).uniform(0.05, 0.4, len(intensities))
        return serialize_cel(header, np.round(intensities), np.round(intensities * relative_sds, 1))

    def build_cdf(self) -> bytes:
        return serialize_text_cdf(self.layout)

    def build_study_files(
        self, class_sizes: Mapping[str, int], *, first: int = 1, gain: float | None = None
    ) -> dict[str, bytes]:
        """Build `S001.CEL`… and `samples.csv` for a study with these `class_sizes`."""
        files = {}
        rows: list[tuple[str, str]] = []
        for class_index, (label, size) in enumerate(class_sizes.items()):
            for _ in range(size):
                number = first + len(rows)
                name = f"S{number:03}"
                intensities = self.simulate_intensities(number, class_index, gain=gain)
                files[f"{name}.CEL"] = self.build_cel(intensities, day=number % 3)
                rows.append((name, label))
        return files | {"samples.csv": format_delimited(("sample", "class"), rows, ",").encode()}

    def build_gene_table(self) -> bytes:
        """Build an annotation table of the chip, with synthetic symbols."""
        rows = zip(self.layout.probesets, self._symbols, strict=True)
        return format_delimited(("probeset", "symbol"), rows, ",").encode()

    def build_count_table(self, classes: Mapping[str, int], *, first_number: int) -> bytes:
        """Build RNA-seq counts by gene symbol for samples of these `classes`. About 10% of the genes are absent."""
        platform_rng = self._create_rng("sequencing")
        log_lengths = platform_rng.normal(0, 1, self.probeset_count)
        is_measured = platform_rng.random(self.probeset_count) < 0.9
        columns = []
        for number, class_index in enumerate(classes.values(), first_number):
            rng = self._create_rng("library", number)
            log_means = 1.3 * self._simulate_expression(rng, class_index, tissue=0) + log_lengths + rng.normal(-2, 0.4)
            columns.append(rng.poisson(np.exp2(np.minimum(log_means, 18))).tolist())
        rows = compress(zip(self._symbols, *columns, strict=True), is_measured)
        return format_delimited(("gene", *classes), rows, "\t").encode()

    def _simulate_expression(self, rng: np.random.Generator, class_index: int, tissue: int) -> FloatArray:
        """Simulate one sample's true log2 abundances."""
        expression = self._create_rng("tissue", tissue).gamma(4, 1.1, self.probeset_count) + 2.5
        if class_index or not self.first_class_is_baseline:
            class_rng = self._create_rng("class", class_index)
            expression[class_rng.choice(self.probeset_count, self.marker_count, replace=False)] += self.effect_size
        return expression + rng.normal(0, 0.3, self.probeset_count)

    @property
    def _symbols(self) -> list[str]:
        return [f"SIM{number}" for number in range(1, self.probeset_count + 1)]

    @cached_property
    def _affinities(self) -> FloatArray:
        return self._create_rng("affinity").normal(0, 1, self.probeset_count * self.probes_per_probeset)

    def _create_rng(self, purpose: str, number: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, number, *purpose.encode()])
