"""Reading the tables of published rules."""

import logging

import numpy as np
import pytest
from studies import make_matrix, run_cli

import samescale as ss

LOG_VALUES = np.log2(make_matrix((4, 4), features=60)[0])
STACKED = "module,gene,coef\nx,g3,1\n,g4,2\ny,g0,1\n,g12,-2.5\n"
BLOCKS = "gene,coef,er\n" + "".join(f"g{index},0.{index + 1},{index // 4}\n" for index in range(8))


def freeze_table(path, **options):
    return ss.freeze(path, LOG_VALUES, method="none", workers=1, **options)


def get_column(signature, column_name):
    return {row["feature"]: row[column_name] for row in signature.rows()}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Gene,Chr,Coefficient\ng0,7,1.0**\ng12,10,– 2.5*\n", {}),
        ("Gene,β (SE)\ng0,1 (0.3)\ng12,−2.5 (0.5)\n", {"weights": "β (SE)"}),
        ("Gene,Weight,Direction\ng0,1,Up\ng12,2.5,down\n", {}),
        ("Gene,Weight,In tumours\ng0,1,up-regulated\ng12,2.5,down-regulated\n", {}),
        ("Gene,Weight,Direction\ng0,1,up\ng12,-2.5,down\n", {}),
        (",s1\nX.Intercept.,0.4\ng0,1\ng5,.\ng12,-2.5\n", {}),
        ("gene,lambda.min\ng0,1\ng12,-2.5\n_cons,3\n", {}),
        (
            "Variable,B,S.E.,Wald,df,Sig.,Exp(B)\ng0,1,.3,11,1,.001,2.7\ng12,-2.5,.5,25,1,.000,.08\nConstant,2,1,4,1,.04,7\n",
            {},
        ),
        ("gene,group,weight,a,b\ng0,GOI,1,.9,3\ng12,GOI,-2.5,.8,4\ng1,REFERENCE,NA,NA,NA\n", {}),
        ("gene,value,p\ng0,1,0.1\ng12,-2.5,0.2\n", {"weights": "Value"}),
        (STACKED, {"select": {"Module": "y"}}),
        ("group,gene,coef\nx,g0,1\ny,g12,-2.5\n", {"select": {"group": "all"}}),
    ],
)
def test_table_gives_expected_weights(text, options, save):
    assert get_column(freeze_table(save(text), **options), "weight") == pytest.approx({"g0": 1, "g12": -2.5})


@pytest.mark.parametrize("seed", range(5))
def test_weights_do_not_depend_on_column_order_or_typesetting(seed, save):
    rng = np.random.default_rng(seed)
    weights = {f"g{index}": round(rng.normal(), 4) for index in rng.permutation(60)[:12]}
    rows = [("Symbol", "Chr", "Coef", "P value")]
    for gene, weight in weights.items():
        text = str(weight).replace("-", rng.choice(list("-−–"))) + "*" * rng.integers(3)
        rows.append((gene, str(rng.integers(1, 23)), text, f"{rng.random():.3f}"))
    order = rng.permutation(4)
    text = "".join("\t".join(np.array(row)[order]) + "\n" for row in rows)
    assert get_column(freeze_table(save(text)), "weight") == pytest.approx(weights)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("gene,grade\ng0,1\ng1,3\n", {}, '"grade".*`weights`'),
        ("gene,grade\ng0,1\ng1,3\n", {"rule_type": "singscore"}, '"grade" may imply'),
        ("gene,Adjusted HR\ng0,0.6\ng1,1.2\n", {}, "need a logarithm"),
        ("gene,HR (95% CI)\ng0,0.6 (0.4-0.9)\ng1,1.2 (1.1-1.4)\n", {}, "need a logarithm"),
        ("gene,Molecular weight\ng0,51.5\ng1,20.1\n", {}, "not clear which"),
        ("gene,logFC,t,P.Value,B\ng0,1.5,4.1,0.01,2.2\ng1,-1.5,-4.5,0.01,3.1\n", {}, "not clear which"),
        ("gene,correlation,good\ng0,0.3,-0.1\ng1,-0.3,0.1\n", {}, '"correlation"'),
        ("gene,correlation,good\ng0,0.3,-0.1\ng1,-0.3,0.1\n", {"rule_type": "centroids"}, "may be statistics"),
        ("gene,x,y\ng0,0.3,0.1\ng1,-0.3,0.1\ng2,0.5,0.2\n", {}, "`rule_type`"),
        ("gene,arm\n" + "".join(f"g{i},{'AB'[i % 2]}\n" for i in range(8)), {}, "If it holds directions"),
        ("gene,direction\ng0,up\ng1,up\ng0,down\n", {}, "g0 both directions"),
        ("gene,type\ng0,risky\ng1,protective\ng2,risky\n", {}, "If it holds directions"),
        ("gene,coef_OS,coef_DFS\ng0,0.3,-0.1\ng1,-0.3,0.1\n", {"mix": "study"}, "not clear which"),
        ("gene,coef,cut-off\ng0,0.3,8.1\ng1,-0.3,7.5\n", {}, "side of a cut-off"),
        ("term,estimate,statistic\ng0,1.6,2.1\ng1,0.7,-2.5\n", {}, "If the weights are ratios"),
        ("gene,coef,Mean\ng0,1,8\ng1,-1,7\n", {"cut_offs": 0}, '"Mean".*name the columns "center"'),
        ("gene,coef,Median (training)\ng0,1,8\nIntercept,2,\n", {}, "centred or standardised"),
        ("gene,coef,Std. Dev.\ng0,1,0.8\ng1,-1,0.7\n", {}, "centred or standardised"),
        ("gene,coef,scale\ng0,1,0.8\ng1,-1,0.7\n", {}, "centred or standardised"),
        ("gene,coef,center,scale\ng0,1,8,0\ng1,-1,7,1\n", {}, "must be positive"),
        ("gene,a,b,SD\nIntercept,1,0,\ng0,1,-1,0.5\n", {"rule_type": "logistic", "classes": "a,b"}, '"SD"'),
        ("gene,a,b,Center\ng0,1,-1,8.5\ng1,-1,1,7\n", {"rule_type": "centroids", "mix": "study"}, '"Center"'),
        ("gene,coef,Intercept\ng0,1,2.5\ng1,-1,\n", {}, "may have an intercept"),
        ("gene,coef\ng0,1\ng1,-1\nCut-off,0.4\n", {}, '"Cut-off" among its genes.*cut_offs'),
        ("gene,Unstandardized B,Standardized Beta\ng0,1,0.2\ng1,-1,-0.4\n", {}, "not clear which"),
        ("gene 1,gene 2,direction\ng0,g1,up\ng2,g3,down\n", {}, "gives its pairs a direction"),
        ("gene,e^β\ng0,1.5\ng1,0.4\n", {}, "need a logarithm"),
        ("gene,Absolute weight\ng0,1.5\ng1,0.4\n", {}, "not clear which"),
        ("gene,weight,HR\ng0,0.5,1.6\ng1,1,0.37\n", {}, '"HR" gives some genes the other direction'),
        ("gene,weight,logFC\ng0,0.5,1.6\ng1,1,-2.3\n", {}, '"logFC" gives some genes the other direction'),
        ("gene,weight,transformation\ng0,0.5,log2\ng1,-1,square\n", {}, "transforms its genes differently"),
        ("gene,weight\n,1\n,2\n", {}, "no genes"),
        (STACKED, {}, '2 models.*"module"'),
        (STACKED, {"select": {"module": "z"}}, 'Choose among "x", "y"'),
        (BLOCKS, {}, '2 models.*"er"'),
        (BLOCKS, {"weights": "coef", "rule_type": "weights"}, '2 models.*"er"'),
        ("term,x,y\n(Intercept),1,-1\ng0,0.5,-0.5\n", {}, "rule_type='logistic'"),
        ("term,coef\n(Intercept),1\ng0,0.5\n", {"classes": "a,b"}, "rule_type='logistic'"),
        ("term,coef\ng0,0.5\n", {"rule_type": "logistic"}, "no intercept"),
        ("gene,partner,coef\ng0,g1,0.5\ng2,g3,1\n", {}, "rule_type='pairs'"),
        ("gene,weight,direction\ng0,1,up\ng1,2,\n", {}, "no direction for g1"),
        ("gene\nUp-regulated\ng0\nDown-regulated\ng1\n", {}, "among its genes"),
        ("g0\ng1\ng2\n", {}, "Add a header"),
        ("gene,weight\ng0,1\n", {"rule_type": "cox"}, "must be one of"),
        ("gene,weight\ng0,1\n", {"classes": "a,b,c"}, "2 different names"),
    ],
)
def test_ambiguous_table_is_rejected(text, options, message, save):
    with pytest.raises(ss.SamescaleError, match=message):
        freeze_table(save(text), **options)


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("a.gmt", "SET_UP\tna\tg0\tg1\nSET_DN\tna\tg12\n"),
        ("a.csv", "up,down\ng0,g12\ng1,\n"),
        ("a.csv", "gene,direction\ng0,up\ng1,up\ng12,down\ng0,up\n"),
        ("a.csv", "gene,change\ng0,↑\ng1,↑\ng12,↓\n"),
        ("a.csv", "gene,sign\ng0,1\ng1,1\ng12,-1\n"),
    ],
)
def test_gene_set_layouts_give_same_directions(file_name, text, tmp_path):
    (tmp_path / file_name).write_text(text, "utf-8")
    assert get_column(freeze_table(tmp_path / file_name), "direction") == {"g0": 1, "g1": 1, "g12": -1}


@pytest.mark.parametrize(
    "text",
    ["IRG 1,Process,IRG 2,Process,Coefficient\ng0,a,g1,b,1\ng2,a,g3,c,-2\n", "Gene pair,coef\ng0|g1,1\ng2|g3,-2\n"],
)
def test_pair_layouts_give_same_rule(text, save):
    actual = [result.risk for result in freeze_table(save(text)).diagnose(LOG_VALUES)]
    g0, g1, g2, g3 = LOG_VALUES.iloc[:4].to_numpy()
    assert actual == ((g0 > g1) - 2 * (g2 > g3)).tolist()


@pytest.mark.parametrize(
    ("text", "center", "scale", "intercept"),
    [
        ("gene,coef,Center\ng0,1,8\ng12,-2.5,7\n", [8, 7], 1, 0),
        ("gene,s1,centre,scale\n(Intercept),3,,\ng0,1,8,0.5\ng12,-2.5,7,2\n", [8, 7], [0.5, 2], 3),
        ("gene,coef,center\ng0,1,8\nabsent,0.1,9\ng12,-2.5,7\n", [8, 7], 1, 0),
        ("gene,coef,Mean\ng0,1,8\ng12,-2.5,7\n", 0, 1, 0),
    ],
)
def test_center_and_scale_columns_standardize_expression(text, center, scale, intercept, save):
    actual = [result.risk for result in freeze_table(save(text)).diagnose(LOG_VALUES)]
    expected = (LOG_VALUES.loc[["g0", "g12"]].to_numpy().T - center) / scale @ [1, -2.5] + intercept
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("term", ["g1:g2", "g1*g2", "g1/g2", "g1 x g2", "I(g1^2)", "log(g1)", "g1|g2"])
def test_nonlinear_term_is_not_matched_to_one_gene(term, save):
    with pytest.raises(ss.SamescaleError, match="lacks 1 gene"):
        freeze_table(save(f"gene,coef\ng0,1\ng12,-2.5\n{term},0.5\n"), cut_offs=0)


def test_reading_is_logged(save, caplog):
    with caplog.at_level(logging.INFO, "samescale"):
        freeze_table(save("Gene,Chr,Coefficient\ng0,7,1\ng12,10,-2\n"))
    assert 'the weights in "Coefficient", and the genes in "Gene"; ignoring "Chr"' in caplog.text


def test_freeze_command_passes_rule_options(save, tmp_path):
    LOG_VALUES.to_csv(tmp_path / "reference.csv")
    options = "--select", "module=y", "--weights", "value", "--rule-type", "weights", "--classes", "good,poor"
    arguments = save(STACKED.replace("coef", "value")), tmp_path / "reference.csv", "-o", tmp_path / "x.signature"
    result = run_cli("freeze", *arguments, *options, "--name", "My score", "--method", "none")
    signature = ss.load_signature(tmp_path / "x.signature")
    assert 'the weights in "value"' in result.stderr and signature.genes == ("g0", "g12")
    assert (signature.classes, signature.provenance.label) == (("good", "poor"), "My score")
