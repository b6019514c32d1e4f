"""Synthetic layouts, and writers for the formats that samescale only reads."""

import gzip
import io
import sqlite3
import struct
import tarfile
import zipfile
from contextlib import closing

import numpy as np

from samescale.dataset.simulation import serialize_text_cdf
from samescale.layouts.formats import Layout


def make_layout(columns=23, rows=17, probesets=12, *, mm=True, seed=0):
    """Probesets of 1 to 8 probes, of which the first and the last share a cell. Names are numbers."""
    rng = np.random.default_rng(seed)
    starts = np.concatenate([[0], np.cumsum(rng.integers(1, 9, probesets))])
    pm, mm_cells = rng.permutation(columns * rows)[: 2 * starts[-1]].astype(np.int32).reshape(2, -1)
    pm[-1], mm_cells[-1] = pm[0], mm_cells[0]
    mm_cells[1] = -1
    names = tuple(str(70000 + number) for number in range(probesets))
    return Layout("Toy-1", columns, rows, names, starts, pm, mm_cells if mm else None)


def get_probeset_cells(layout):
    """Each probeset's (PM, MM) cells, with -1 for no MM."""
    mm = np.full(len(layout.pm), -1) if layout.mm is None else layout.mm
    pairs = list(zip(layout.pm.tolist(), mm.tolist(), strict=True))
    bounds = zip(layout.probesets, layout.starts[:-1], layout.starts[1:], strict=True)
    return {name: pairs[start:stop] for name, start, stop in bounds}


def build_binary_cdf(layout, version=1, unit_types=None):
    """List the cells in reverse, MM first, with atoms from 1, so that a reader must rely on their fields."""
    units = []
    for number, (name, pairs) in enumerate(get_probeset_cells(layout).items()):
        cells = [
            struct.pack("<iHHicc", atom, *divmod(cell, layout.columns)[::-1], 13, base, b"G") + bytes(4 * (version > 1))
            for atom, pair in enumerate(pairs, 1)
            for cell, base in zip(pair, (b"c", b"g"), strict=True)
            if cell >= 0
        ]
        units.append(
            struct.pack("<HBiiiiB", unit_types[number] if unit_types else 1, 1, len(pairs), 1, len(cells), number, 2)
            + struct.pack("<iiBBii64s", len(pairs), len(cells), 2, 1, 1, 0, name.encode())
            + bytes({1: 0, 2: 4}.get(version, 6))
            + b"".join(reversed(cells))
        )
    head = struct.pack("<iiHHiii4s", 67, version, layout.columns, layout.rows, len(units), 1, 4, b"ACGT")
    head += b"".join(struct.pack("64s", name.encode()) for name in layout.probesets)
    qc, qc_offset = struct.pack("<HiHHBBB", 1, 1, 0, 0, 25, 1, 0), len(head) + 4 + 4 * len(units)
    unit_offsets = qc_offset + len(qc) + np.cumsum([0, *map(len, units[:-1])])
    return head + struct.pack("<i", qc_offset) + unit_offsets.astype("<i4").tobytes() + qc + b"".join(units)


def build_probe_table(layout):
    rows = [
        f"{name}\t{cell % layout.columns}\t{cell // layout.columns}\tAntisense\n"
        for name, pairs in get_probeset_cells(layout).items()
        for cell, _ in pairs
    ]
    return ("Probe Set Name\tProbe X\tProbe Y\tTarget Strandedness\n" + "".join(rows)).encode()


def _build_library_header(release):
    return f"#%chip_type=Toy-1_0-st-v1\n#%chip_type=Toy-1\n#%lib_set_name=Toy\n#%lib_set_version={release}\n"


def build_pgf(layout, ids=None, release="r1"):
    """`ids` gives each cell's probe id; by default it is the cell's number + 1."""
    lines = ["#%header0=probeset_id\ttype", "#%header1=\tatom_id", "#%header2=\t\tprobe_id\ttype\tgc_count"]
    for name, pairs in get_probeset_cells(layout).items():
        lines.append(f"{name}\tmain")
        for pair in pairs:
            lines.append(f"\t{len(lines)}")
            lines += [
                f"\t\t{cell + 1 if ids is None else ids[cell]}\t{probe_type}:st\t12"
                for cell, probe_type in zip(pair, ("pm", "mm"), strict=True)
                if cell >= 0
            ]
    return ("#%pgf_format_version=1.0\n" + _build_library_header(release) + "\n".join(lines) + "\n").encode()


def build_clf(layout, ids=None, release="r1"):
    head = f"#%rows={layout.rows}\n#%cols={layout.columns}\n"
    head += "#%sequential=1\n#%order=col_major\n" if ids is None else ""
    lines = [
        f"{cell + 1 if ids is None else ids[cell]}\t{cell % layout.columns}\t{cell // layout.columns}\n"
        for cell in range(layout.columns * layout.rows)
    ]
    return (_build_library_header(release) + head + "#%header0=probe_id\tx\ty\n" + "".join(lines)).encode()


def build_mps(groups, release="r1"):
    lines = [f"{name}\t\t{' '.join(probesets)}\t0\n" for name, probesets in groups.items()]
    head = "probeset_id\ttranscript_cluster_id\tprobeset_list\tprobe_count\n"
    return (_build_library_header(release) + head + "".join(lines)).encode()


def build_pd_database(layout, groups=None, cluster=int):
    """A pd package's SQLite file: of a Gene ST chip with `groups`, of a 3' chip without."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(
            "PRAGMA page_size = 512;"
            "CREATE TABLE pmfeature (fid INTEGER, fsetid INTEGER, atom INTEGER, x INTEGER, y INTEGER);"
            "CREATE TABLE mmfeature (fid INTEGER, fidpm INTEGER);"
            "CREATE TABLE featureSet (fsetid INTEGER, man_fsetid TEXT);"
        )
        for number, (name, pairs) in enumerate(get_probeset_cells(layout).items()):
            fsetid = int(name) if groups else number
            db.execute("INSERT INTO featureSet VALUES (?, ?)", (fsetid, name))
            for atom, (pm, mm) in reversed(list(enumerate(pairs))):
                y, x = divmod(pm, layout.columns)
                db.execute("INSERT INTO pmfeature VALUES (?, ?, ?, ?, ?)", (pm + 1, fsetid, atom, x, y))
                if mm >= 0:
                    db.execute("INSERT INTO mmfeature VALUES (?, ?)", (mm + 1, pm + 1))
        if groups:
            db.execute("CREATE TABLE core_mps (meta_fsetid INTEGER, transcript_cluster_id, fsetid INTEGER)")
            rows = [(name, cluster(name), probeset) for name, probesets in groups.items() for probeset in probesets]
            db.executemany("INSERT INTO core_mps VALUES (?, ?, ?)", rows)
        db.commit()
        return db.serialize()


def _pack_integers(*values):
    return struct.pack(f">{len(values)}i", *values)


_R_NULL = _pack_integers(254)


def _encode_r_string(text):
    return _pack_integers(0x40009, len(text)) + text.encode()


def _encode_r_pairlist(items):
    return (
        b"".join(_pack_integers(0x402, 1) + _encode_r_string(name) + value for name, value in items.items()) + _R_NULL
    )


def _encode_r_environment(items):
    buckets = b"".join(_encode_r_pairlist({name: value}) for name, value in reversed(items.items()))
    return _pack_integers(4, 0, 242) + _R_NULL + _pack_integers(19, len(items)) + buckets + _R_NULL


def build_rda(layout, *, include_dimensions=True, use_integers=False):
    """An uncompressed .rda file in R's XDR serialisation, version 2."""
    matrices = {}
    for name, pairs in get_probeset_cells(layout).items():
        cells = np.array(pairs).T.ravel() + 1
        r_type, missing, dtype = (13, -(2**31), ">i4") if use_integers else (14, np.nan, ">f8")
        labels = (
            _pack_integers(19, 2) + _R_NULL + _pack_integers(16, 2) + _encode_r_string("pm") + _encode_r_string("mm")
        )
        matrices[name] = (
            _pack_integers(0x200 | r_type, len(cells))
            + np.where(cells > 0, cells, missing).astype(dtype).tobytes()
            + _encode_r_pairlist({"dim": _pack_integers(13, 2, len(pairs), 2), "dimnames": labels})
        )
    variables = {"toy1cdf": _encode_r_environment(matrices)}
    if include_dimensions:
        dimensions = {"NROW": layout.rows, "NCOL": layout.columns}
        variables["toy1dim"] = _encode_r_environment(
            {name: struct.pack(">iid", 14, 1, size) for name, size in dimensions.items()}
        )
    return b"RDX2\nX\n" + _pack_integers(2, 0x30000, 0x20300) + _encode_r_pairlist(variables)


def build_tar(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def build_zip(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def compress_gzip(data):
    return gzip.compress(data, mtime=0)


def build_cdf_package(layout):
    files = {"toy1cdf/DESCRIPTION": b"Package: toy1cdf\n", "toy1cdf/data/toy1cdf.rda": compress_gzip(build_rda(layout))}
    return compress_gzip(build_tar(files))


def build_pd_package(layout, groups=None, cluster=int):
    files = {
        "pd.toy.1/data/pmSequence.rda": b"not a layout",
        "pd.toy.1/inst/extdata/pd.toy.1.sqlite": build_pd_database(layout, groups, cluster),
    }
    return compress_gzip(build_tar(files))


# The formats that hold a whole layout, MM cells included, in one file.
LAYOUT_WRITERS = {
    "text CDF": serialize_text_cdf,
    "gzipped text CDF": lambda layout: compress_gzip(serialize_text_cdf(layout)),
    "text CDF with line feeds": lambda layout: serialize_text_cdf(layout).replace(b"\r", b""),
    "binary CDF 1": build_binary_cdf,
    "binary CDF 2": lambda layout: build_binary_cdf(layout, 2),
    "binary CDF 3": lambda layout: build_binary_cdf(layout, 3),
    "cdf package": build_cdf_package,
    "Windows cdf package": lambda layout: build_zip({"toy1cdf/data/toy1cdf.rda": build_rda(layout)}),
    "rda": build_rda,
    "rda of integers": lambda layout: build_rda(layout, use_integers=True),
    "rda without a size": lambda layout: build_rda(layout, include_dimensions=False),
    "pd package": build_pd_package,
    "pd tar": lambda layout: build_tar({"pd.toy.1/inst/extdata/pd.toy.1.sqlite": build_pd_database(layout)}),
    "sqlite": build_pd_database,
}


def write_files(directory, files):
    """Write `files` to `directory`, and return the path of the first."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content)
    return directory / next(iter(files))
