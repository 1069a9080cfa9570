"""Benchmarks. Run them from the repository root, as ``python -m benchmarks.compare --help``."""

import os

# The numerical libraries read these once, when they are first imported.
for _variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(_variable, "1")
