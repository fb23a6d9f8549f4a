"""The suite `sparse`."""

import json

from click.testing import CliRunner

from vqkit.bench.__main__ import main


def test_the_sparse_suite_finds_less_error_than_scikit_learn(folder):
    result = CliRunner().invoke(main, ["sparse", "--quick", "--json"], catch_exceptions=False)
    ((line,),) = json.loads(result.stdout)["tables"].values()
    assert line["% more error"] < 0 and line["non-zeros"] < line["rows"] * line["terms"] / 8
