"""Read and write checkpoint files."""

from pathlib import Path

from sktabembed._storage.file import FORMAT, read_tree, write_tree
from sktabembed._storage.records import State
from sktabembed._storage.state import UPGRADES

CURE = "Delete that file to start afresh, or give each fit a checkpoint_dir of its own."


def write_checkpoint(path: Path, state: State) -> None:
    write_tree(path, state | {"format": FORMAT})


def read_checkpoint(path: Path) -> State:
    """Return the checkpoint's state, upgraded to the current format."""
    try:
        state = read_tree(path)
    except ValueError as error:
        raise ValueError(f"The checkpoint {path} cannot be read. {CURE}") from error
    if "training" not in state:
        raise ValueError(f"{path} is not a checkpoint. {CURE}")
    for number in range(state.get("format", 1), FORMAT):
        state = UPGRADES[number].upgrade_checkpoint(state)
    return state


def stored_plan(state: State, n_rows: int) -> State:
    """Return a checkpoint's plan. That of an upgraded one may still depend on the ``n_rows``."""
    plan = state["plan"]
    if "holdouts" not in plan["folds"]:
        return dict(plan)
    folds = dict(plan["folds"])
    count = next(int(count) for most, count in folds.pop("holdouts") if n_rows <= most)
    return dict(plan, folds=folds | {"n_holdouts": count})
