"""The scikit-learn estimator."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import vqkit.sklearn
from helpers import blobs


@parametrize_with_checks([vqkit.sklearn.KMeans(3)])
@pytest.mark.filterwarnings("ignore::vqkit.EmptyClusterWarning")
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


def test_the_estimator_works_in_a_pipeline():
    rows = blobs(1500, 8, 5, 0.1)
    pipeline = make_pipeline(StandardScaler(), vqkit.sklearn.KMeans(5, random_state=0)).fit(rows)
    assert np.array_equal(pipeline.transform(rows).argmin(axis=1), pipeline[-1].labels_)
    assert pipeline.score(rows) == pytest.approx(
        -np.square(pipeline.transform(rows).min(axis=1)).sum(), rel=1e-4
    )
