"""Run jobs whose results are appended to a file as they come, so that a run can be resumed."""

import json
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed

Record = dict[str, Any]


def run_missing(
    jobs: Iterable[Record], run: Callable[..., Record], out: Path, n_jobs: int = 1
) -> pd.DataFrame:
    """Call ``run(**job)`` for each job that ``out`` lacks, and return the records of all jobs."""
    jobs = list(jobs)
    known = [json.loads(line) for line in out.read_text().splitlines()] if out.exists() else []

    def find(job: Record) -> Record | None:
        return next((record for record in known if job.items() <= record.items()), None)

    calls = [delayed(_quietly)(run, job) for job in jobs if find(job) is None]
    for job, result in Parallel(n_jobs, return_as="generator_unordered", batch_size=1)(calls):
        known.append(job | result)
        with out.open("a") as file:
            print(json.dumps(known[-1]), file=file)
        print("Done:", *job.values(), flush=True)
    return pd.DataFrame(map(find, jobs))


def _quietly(run: Callable[..., Record], job: Record) -> tuple[Record, Record]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return job, run(**job)
