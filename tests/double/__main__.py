"""Runs Python on the double, with the arguments given."""

import os
import sys
from pathlib import Path

sys.path[0] = tests = str(Path(__file__).resolve().parent.parent)

import double  # noqa: E402

double.install()
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), tests]))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
