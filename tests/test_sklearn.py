import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from studies import R_RESULTS_DIRECTORY, make_matrix, read_table

import samescale as ss
from samescale.sklearn import ScaleTransformer, ShrunkenCentroids


@parametrize_with_checks([ScaleTransformer(), ShrunkenCentroids(), ShrunkenCentroids(threshold=0.5)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_posteriors_match_pamr():
    values, sheet = read_table(R_RESULTS_DIRECTORY / "matrix.tsv").T, read_table(R_RESULTS_DIRECTORY / "samples.tsv")
    actual = ShrunkenCentroids(threshold=1, priors="study").fit(values, sheet["class"]).predict_proba(values)
    np.testing.assert_allclose(actual, read_table(R_RESULTS_DIRECTORY / "pam_posterior_at_1.tsv"), atol=1e-12)


def test_transformer_matches_preprocess():
    frame = make_matrix()[0]
    actual = ScaleTransformer("vsn").set_output(transform="pandas").fit_transform(frame.T)
    pd.testing.assert_frame_equal(
        actual.T, ss.preprocess(frame, method="vsn").to_pandas(), check_names=False, atol=1e-6
    )


def test_grid_search_over_pipeline():
    (frame, sheet), (new, new_sheet) = make_matrix(), make_matrix(first=100)
    grid = {"scaletransformer__method": ["quantile", "vsn"], "shrunkencentroids__threshold": [2, 1000]}
    search = GridSearchCV(make_pipeline(ScaleTransformer(), ShrunkenCentroids()), grid, cv=3, error_score="raise")
    search.fit(frame.T, sheet["class"])
    assert search.best_params_["shrunkencentroids__threshold"] == 2
    assert search.score(new.T, new_sheet["class"]) == 1
