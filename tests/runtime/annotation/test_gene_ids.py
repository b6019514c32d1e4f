import numpy as np
import pandas as pd
import pytest

from samescale.errors import FormatError
from samescale.runtime.annotation.annotation import Annotation

PROBES = ["a_at", "b_at", "c_at"]
SYMBOLS = {"a_at": "ACP3", "b_at": "REG3A", "c_at": "TP53"}
GENE_INFO = (
    "#tax_id\tGeneID\tSymbol\tSynonyms\tdbXrefs\n"
    "9606\t55\tACP3\tACPP|PAP|TM-PAP\tMIM:1|Ensembl:ENSG01\n"
    "9606\t5068\tREG3A\tHIP|MYC\tEnsembl:ENSG02\n"
    "9606\t7157\tTP53\t-\tEnsembl:ENSG03\n"
    "9606\t4609\tMYC\tPAP\tEnsembl:ENSG04\n"
)
GENE_IDS = b"ACP3\t55\tENSG01\tACPP TM-PAP\nREG3A\t5068\tENSG02\tHIP\nTP53\t7157\tENSG03\t\n"
ENTREZ_ONLY = b"ACP3\t55\t\t\nTP53\t7157\t\t\n"
ENTREZ_AND_ENSEMBL = b"ACP3\t55\tENSG01\t\nTP53\t7157\tENSG03\t\n"
GTF_LINE = '1\tx\tgene\t1\t2\t.\t+\t.\tgene_id "{}"; {} "{}"; {}\n'


def match_probes(target_features, tables=None):
    return Annotation.open(tables).match(PROBES, SYMBOLS, target_features, GENE_IDS)


def draw_entrez_ids(rng):
    """Like human ids: 70% of the integers up to 6,000, and a sparse tail."""
    return np.r_[rng.choice(6000, 4200, replace=False) + 1, rng.choice(500_000, 4000, replace=False) + 6001]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ID\tGene symbol\tGene ID\tGI\na_at\tACP3\t55\t9\nc_at\tTP53\t7157\t8\n", ENTREZ_ONLY),
        ("ID\tGene Symbol\tENTREZ_GENE_ID\na_at\tACP3\t55.0\nb_at\t\t\nc_at\tTP53\t7157\n", ENTREZ_ONLY),
        (
            "ID\tgene_assignment\na_at\tNM_1 // ACP3 // a // 3q // 55 /// NM_2 // TP53 // b // 17p // 7157\n",
            ENTREZ_ONLY,
        ),
        ("ID,Symbol,Entrez Gene\na_at,ACP3,55\nc_at,ACP3 /// TP53,7157 /// 55\n", ENTREZ_ONLY),
        ("ID,GENE,GENE_SYMBOL,ENSEMBL_ID\na_at,55,ACP3,ENST01\nc_at,7157,TP53,ENST03\n", ENTREZ_ONLY),
        ("PROBEID,SYMBOL,ENTREZID,ENSEMBL\na_at,ACP3,55,ENSG01.4\nc_at,TP53,7157,ENSG03\n", ENTREZ_AND_ENSEMBL),
        (
            "PROBEID,SYMBOL,ALIAS\na_at,ACP3,ACPP\na_at,ACP3,ACP3\na_at,ACP3,PAP\nc_at,TP53,PAP\nc_at,TP53,ACP3\n",
            b"ACP3\t\t\tACPP\n",
        ),
        ("ID;Symbol;GeneID\na_at;ACP3;55\nc_at;TP53;7,157\n", ENTREZ_ONLY),
        ("ID,Symbol,GeneID\na_at,ACP3,1\nc_at,TP53,2\n", b""),
        ("ID,Symbol,Length\na_at,ACP3,55\nc_at,TP53,7157\n", b""),
    ],
)
def test_collect_gene_ids_from_platform_table(save, text, expected):
    assert Annotation.open(save(text)).collect_gene_ids([PROBES]) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GENE_INFO, GENE_IDS),
        ("SYMBOL,ENTREZID\nACP3,55\nTP53,7157\nMYC,4609\n", ENTREZ_ONLY),
        (GTF_LINE.format("ENSG03.7", "gene_name", "TP53", ""), b"TP53\t\tENSG03\t\n"),
        (GTF_LINE.format("TP53", "gene", "TP53", 'db_xref "GeneID:7157";'), b"TP53\t7157\t\t\n"),
    ],
)
@pytest.mark.parametrize("is_chained", [False, True])
def test_collect_gene_ids_by_symbol(save, text, expected, is_chained):
    annotation = Annotation.open([save(text), pd.Series(SYMBOLS, name="symbol")][: 1 + is_chained])
    features = PROBES if is_chained else list(SYMBOLS.values())
    annotation.get_symbols(features)
    annotation.check_all_tables_used()
    assert annotation.collect_gene_ids([features]) == expected


def test_table_with_ids_of_other_genes_is_rejected(save):
    annotation = Annotation.open([save("SYMBOL,ENTREZID\nMYC,4609\n"), pd.Series(SYMBOLS, name="symbol")])
    annotation.get_symbols(PROBES)
    with pytest.raises(FormatError, match="gives no gene"):
        annotation.check_all_tables_used()


def test_probe_to_entrez_table_chains_with_gene_info(save):
    annotation = Annotation.open(
        [pd.Series({"a_at": 55, "b_at": 5068, "c_at": 7157}, name="ENTREZID"), save(GENE_INFO)]
    )
    assert annotation.get_symbols(PROBES) == SYMBOLS
    assert annotation.collect_gene_ids([PROBES]) == GENE_IDS


def test_collect_gene_ids_from_compound_ids():
    features = ["ACP3|55", "TP53 (7157)", "ENSG01.4_ACP3", "TP53|ENSG03.1"]
    assert Annotation.open(None).collect_gene_ids([features]) == ENTREZ_AND_ENSEMBL


@pytest.mark.parametrize(
    "target_features",
    [
        ["7157", "55", "5068"],
        ["7157_at", "55_at", "5068_at"],
        ["7157.0", "55.0", "5068.0"],
        ["ENSG03.12", "ensg01", "ENSG02.1"],
        ["tp53", "Acpp", "HIP"],
        ["TP53|7157", "RENAMED|55", "REG3A|5068"],
    ],
)
def test_match_needs_no_table(target_features):
    assert match_probes(target_features) == ((1,), (2,), (0,))


@pytest.mark.parametrize(
    ("target_features", "expected"),
    [
        (["PAP", "MYC", "TP53"], ((), (), (2,))),  # A synonym of two genes, and another gene's current symbol.
        (["ACPP", "ACP3"], ((1,), (), ())),
        (["ACPP", "TM-PAP", "TP53"], ((), (), (2,))),
    ],
)
def test_ambiguous_previous_symbol_does_not_match(target_features, expected):
    assert match_probes(target_features) == expected


def test_previous_symbol_in_target_table_matches():
    assert match_probes(["x", "y"], pd.Series({"x": "TP53", "y": "ACPP"}, name="symbol")) == ((1,), (), (0,))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("source_type", ["probes", "entrez", "entrez without symbols", "probes to entrez"])
def test_only_entrez_ids_match_entrez_ids(seed, source_type):
    rng = np.random.default_rng(seed)
    entrez_ids = rng.permutation(draw_entrez_ids(rng))
    source_ids = entrez_ids[:5000].astype(str).tolist()
    features = source_ids if source_type.startswith("entrez") else [f"p{key}" for key in source_ids]
    symbols, gene_ids = {}, b""
    if source_type in ("probes", "entrez"):
        symbols = {feature: f"G{key}" for feature, key in zip(features, source_ids, strict=True)}
        gene_ids = "".join(f"G{key}\t{key}\t\t\n" for key in source_ids).encode()
    elif source_type == "probes to entrez":
        symbols = dict(zip(features, source_ids, strict=True))

    def count_matches(numbers):
        return sum(map(len, Annotation.open(None).match(features, symbols, numbers.astype(str).tolist(), gene_ids)))

    assert count_matches(entrez_ids) == 5000
    assert count_matches(entrez_ids[:100]) == 100
    for row_count in (300, 4000, 20_000, 100_000):
        assert count_matches(np.arange(row_count) + 1) == 0
        assert count_matches(rng.choice(row_count, row_count // 2, replace=False)) == 0


@pytest.mark.parametrize("header", ["GeneID\tSymbol\tSynonyms\tdbXrefs", "ENTREZID\tSYMBOL\tx\ty"])
def test_table_does_not_take_row_numbers_for_entrez_ids(save, header):
    rng = np.random.default_rng(0)
    entrez_ids = draw_entrez_ids(rng)
    annotation = Annotation.open(save(header + "\n" + "".join(f"{key}\tG{key}x\t-\t-\n" for key in entrez_ids)))
    assert len(annotation.get_symbols(entrez_ids[:8].astype(str).tolist())) == 8
    assert annotation.get_symbols(map(str, range(1, 3000))) == {}
    assert annotation.get_symbols(map(str, rng.choice(6000, 3000, replace=False))) == {}


def test_subsets_of_one_platforms_spot_numbers_match():
    rng = np.random.default_rng(0)
    source, target = (rng.choice(5000, 3500, replace=False).astype(str).tolist() for _ in range(2))
    assert sum(map(len, Annotation.open(None).match(source, {}, target))) == len(set(source) & set(target))


def test_malformed_gene_ids_are_rejected():
    with pytest.raises(FormatError, match="4 fields"):
        Annotation.open(None).match(PROBES, SYMBOLS, ["55"], b"ACP3\t55\n")


def test_get_symbols_uses_stored_ids():
    get_symbols = Annotation.open(None).get_symbols
    assert get_symbols(["ENSG03.1", "ENSG09"], GENE_IDS) == {"ENSG03.1": "TP53"}
    assert get_symbols(["ACPP", "Tp53", "KIT"], GENE_IDS) == {"ACPP": "ACP3", "Tp53": "TP53"}


def test_few_spot_numbers_match_their_platform():
    assert Annotation.open(None).match(["3", "7"], {}, list(map(str, range(1, 500)))) == ((2,), (6,))
