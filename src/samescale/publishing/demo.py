"""The demo: a simulated study, its signature, the errors without the stored scale, and adaptation to RNA-seq."""

from dataclasses import dataclass, field
from pathlib import Path

from samescale.dataset.simulation import Simulator
from samescale.preprocessing.preprocess import preprocess
from samescale.reporting.html import render_report
from samescale.runtime.adaptation.adapt import adapt
from samescale.runtime.inputs.study import Study, open_study
from samescale.runtime.io.tables.writer import format_delimited
from samescale.runtime.settings import PathLike
from samescale.runtime.signature.diagnoses import Diagnoses
from samescale.runtime.signature.signature import Signature
from samescale.storage.output_directory import OutputDirectory
from samescale.training.train import train


@dataclass(frozen=True)
class Demo:
    folder: Path
    signature: Signature
    truth: dict[str, str] = field(repr=False)  # Each new array's class.
    diagnoses: Diagnoses
    calls_alone: tuple[str, ...] = field(repr=False)  # When each is preprocessed by itself.
    adapted: Signature  # To an RNA-seq site.
    site_truth: dict[str, str] = field(repr=False)  # The class of each of that site's later patients.
    site_diagnoses: Diagnoses
    transferred: Diagnoses  # The same patients, each by the unadapted signature.


def demo(folder: PathLike = "samescale-demo") -> Demo:
    """Write a simulated study as CEL files, train on it, diagnose new arrays, and adapt the signature to RNA-seq.

    Example:
        print(samescale.demo("samescale-demo").diagnoses)
    """
    simulator = Simulator(probeset_count=1000, marker_count=200, effect_size=1.5, first_class_is_baseline=True)
    files = {f"study/{name}": data for name, data in simulator.build_study_files({"healthy": 14, "tumour": 10}).items()}
    files |= {f"study/{simulator.layout.name}": simulator.build_cdf(), "genes.csv": simulator.build_gene_table()}
    new_files = simulator.build_study_files({"healthy": 5, "tumour": 5}, first=101, gain=2.5)
    files |= {f"new/{name}": data for name, data in new_files.items()}
    site_samples = {f"R{number:02}": int(number > 3) for number in range(1, 13)}
    site_patients = {f"P{number}": int(number > 3) for number in range(1, 7)}
    files["site/counts.tsv"] = simulator.build_count_table(site_samples, first_number=201)
    site_classes = [(name, ("healthy", "tumour")[index]) for name, index in site_samples.items()]
    files["site/samples.csv"] = format_delimited(("sample", "class"), site_classes, ",").encode()
    files["site/patients.tsv"] = simulator.build_count_table(site_patients, first_number=301)

    output = OutputDirectory(folder)
    output.check_writable([*files, "demo.signature", "site.signature", "report.html"])
    output.write_files(files)

    def open_arrays(subdirectory: str) -> Study:
        paths = [output.path / name for name in files if name.startswith(subdirectory) and name.endswith(".CEL")]
        layout_path = output.path / "study" / simulator.layout.name
        return open_study(paths, output.path / subdirectory / "samples.csv", chip=layout_path)

    signature = train(open_arrays("study"), "class", annotation=output.path / "genes.csv")
    new_study = open_arrays("new")
    diagnoses = signature.diagnose(new_study)
    rule, single_arrays = signature.rule, (preprocess(new_study.subset([name])) for name in new_study.samples)
    scores = (rule.compute_scores(array.to_numpy()[rule.genes, 0]) for array in single_arrays)
    calls = tuple(signature.classes[array_scores.argmax()] for array_scores in scores)
    truth = dict(zip(new_study.samples, new_study.require_sheet().get_column("class"), strict=True))

    adapted = adapt(signature, output.path / "site/counts.tsv")
    site_diagnoses = adapted.diagnose(output.path / "site/patients.tsv")
    transferred = signature.diagnose(output.path / "site/patients.tsv", transfer=True)
    site_truth = {name: signature.classes[index] for name, index in site_patients.items()}
    signature_files = {"demo.signature": signature.to_bytes(), "site.signature": adapted.to_bytes()}
    output.write_files(signature_files | {"report.html": render_report(diagnoses).encode()})
    return Demo(output.path, signature, truth, diagnoses, calls, adapted, site_truth, site_diagnoses, transferred)
