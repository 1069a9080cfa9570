"""Run another benchmark as on a processor without AVX-512: ``benchmarks.avx2 waiting --data DIR``.

The clock, the caches and the number of vector units stay those of this processor. A process that
the benchmark starts still compiles the training step for all of its instructions.
"""

import argparse
import os
import runpy
import sys

SWITCHES = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.avx2", description=__doc__)
    parser.add_argument("command", nargs=argparse.PARSER, help="a benchmark, and its options")
    sys.argv = parser.parse_args().command
    os.environ.update(SWITCHES)  # The libraries read these when they are imported.
    import torch
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    features.update({name: False for name in features if name.startswith(("avx512", "amx"))})
    vars(binding).update(get_host_cpu_features=lambda: features, get_host_cpu_name=lambda: "znver3")
    vars(torch.cpu)["get_capabilities"] = dict
    runpy.run_module(f"benchmarks.{sys.argv[0]}", run_name="__main__")


if __name__ == "__main__":
    main()
