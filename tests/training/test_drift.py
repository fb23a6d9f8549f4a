"""Telling drifted rows from fresh ones."""

import pytest

import vqkit
from helpers import blobs


@pytest.mark.parametrize("factory", ["IVF64,Flat", "PQ4", "IVF400,Flat"])
def test_inspect_tells_drift_from_fresh_rows(factory):
    book, fresh = vqkit.train(blobs(6000), factory), blobs(4000, seed=5)
    assert not vqkit.inspect(book, fresh).drifted
    assert not vqkit.inspect(book, fresh[:50]).drifted
    assert "times that expected" in vqkit.inspect(book, fresh + 0.6).verdict
    if book.centers is not None:
        assert "other lists" in vqkit.inspect(book, fresh[fresh[:, 0] > 0]).verdict


@pytest.mark.parametrize("dim", [2, 4])
def test_few_rows_a_center_raise_no_false_alarm(dim):
    book, fresh = vqkit.train(blobs(6000, dim), 400), blobs(4000, dim, seed=5)
    inspection = vqkit.inspect(book, fresh)
    assert inspection.error_ratio > 1.15
    assert not inspection.drifted
    assert "times that expected" in vqkit.inspect(book, fresh + 0.6).verdict
