"""Writes the simulated inputs in this directory. They are committed, since NumPy's random streams may change.

PYTHONPATH=.. python make_inputs.py && Rscript affy.R && Rscript probe_model.R && Rscript vsn_likelihood.R
Rscript pamr.R && Rscript survival.R
"""

import gzip
from pathlib import Path

import numpy as np
from cel_writers import convert_cel

from samescale.dataset.simulation import Simulator

OUTPUT_DIRECTORY = Path(__file__).parent

simulator = Simulator(probeset_count=120, probes_per_probeset=8, seed=7)
(OUTPUT_DIRECTORY / "Simulated.cdf.gz").write_bytes(gzip.compress(simulator.build_cdf(), mtime=0))
for index, cel_format in enumerate(["XDA", "Command Console", "text"] * 2):
    content = convert_cel(simulator.build_cel(simulator.simulate_intensities(index, index % 2)), cel_format)
    (OUTPUT_DIRECTORY / f"S{index}.CEL.gz").write_bytes(gzip.compress(content, mtime=0))

random = np.random.default_rng(7)
classes = np.repeat([0, 1, 2], [12, 9, 6])
values = random.normal(8, 1, (80, 1)) + random.normal(0, 1, (80, 27)) * random.uniform(0.3, 1, (80, 1))
values[:12] += random.normal(0, 0.6, (12, 3))[:, classes]
lines = ["gene\t" + "\t".join(f"s{n:02}" for n in range(27))]
lines += [f"g{n}\t" + "\t".join(f"{value:.3f}" for value in row) for n, row in enumerate(values)]
(OUTPUT_DIRECTORY / "matrix.tsv").write_text("\n".join(lines) + "\n")
rows = [
    f"s{n:02}\t{'ABC'[class_index]}\t{n % 4 + 1}\t"
    f"{round(random.exponential(10 + 8 * class_index))}\t{int(random.random() < 0.7)}\n"
    for n, class_index in enumerate(classes)
]
(OUTPUT_DIRECTORY / "samples.tsv").write_text("sample\tclass\tfold\ttime\tevent\n" + "".join(rows))
