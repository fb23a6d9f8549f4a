"""A run's threads."""

import subprocess
import sys


def test_a_thread_that_outlives_the_main_one_still_gets_its_work_done():
    program = """
import threading
from vqkit.runtime.run import Run

def serve():
    threading.main_thread().join()
    with Run(threads=2) as run:
        print(run.map(abs, [-1, -2, -3]))

threading.Thread(target=serve).start()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[1, 2, 3]\n", done.stderr
