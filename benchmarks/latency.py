"""CPU time of one row through predict, and through the exported graph in onnxruntime."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd

from benchmarks.tables import load_split
from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor

N_CALLS = 300


def milliseconds(call: Callable[[], Any]) -> float:
    call()
    started = time.process_time()
    for _ in range(N_CALLS):
        call()
    return 1000 * (time.process_time() - started) / N_CALLS


def onnx_call(model: Any, row: pd.DataFrame) -> Callable[[], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        model.to_onnx(Path(folder) / "model.onnx")
        session = onnxruntime.InferenceSession(Path(folder) / "model.onnx", options)
    dtypes = {"tensor(string)": str, "tensor(double)": np.float64}
    feed = {c.name: row[c.name].to_numpy().astype(dtypes[c.type]) for c in session.get_inputs()}
    return partial(session.run, None, feed)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latency", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--tables", nargs="+", required=True)
    arguments = parser.parse_args()
    for table in arguments.tables:
        split = load_split(arguments.data, table)
        kind = TanhEmbedMLPRegressor if split.regression else TanhEmbedMLPClassifier
        model = kind(max_epochs=1, device="cpu", random_state=0).fit(split.X_train, split.y_train)
        row = split.X_test[:1]
        ours = milliseconds(partial(model.predict, row))
        served = milliseconds(onnx_call(model, row))
        print(f"{table}: predict {ours:.2f} ms, ONNX {served:.2f} ms, ratio {served / ours:.2f}")


if __name__ == "__main__":
    main()
