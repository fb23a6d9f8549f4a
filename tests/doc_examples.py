"""Runs a page's examples in the working folder: python doc_examples.py PAGE.md

`python` blocks run in order in one namespace, or are saved if they start with "# NAME.py". `sh`
blocks run line by line. `console` blocks need a set-up or data of their own, and aren't run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np


def write_inputs():
    """The files that the pages speak of."""
    rng = np.random.default_rng(0)
    rows = (
        rng.normal(size=(50, 32))[rng.integers(50, size=6200)] + rng.normal(size=(6200, 32)) / 2
    ).astype("f4")
    for name, part in {
        "base": rows[:6000],
        "queries": rows[6000:6100],
        "more": rows[6100:],
    }.items():
        np.save(f"{name}.npy", part)
    Path("shards").mkdir(exist_ok=True)
    for number, part in enumerate(np.split(rows, 2)):
        np.save(f"shards/part-{number}.npy", part)


def run_page(page):
    write_inputs()
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    blocks = re.findall(
        r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )
    namespace = {}
    for language, code in blocks:
        if language == "sh":
            subprocess.run(["bash", "-ec", code], check=True, env=environment)
        elif saved := re.match(r"# (\w+\.py)\n", code):
            Path(saved[1]).write_text(code, encoding="utf-8")
        else:
            exec(compile(code, page.name, "exec"), namespace)
    return len(blocks)


if __name__ == "__main__":
    print(f"ran {run_page(Path(sys.argv[1]))} examples")
