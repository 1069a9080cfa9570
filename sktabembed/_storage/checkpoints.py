"""Read and write checkpoint files."""

from pathlib import Path

from sktabembed._storage import format1, format2
from sktabembed._storage.file import FORMAT, read_tree, write_tree
from sktabembed._storage.records import State

UPGRADES = {1: format1.upgrade_checkpoint, 2: format2.upgrade_checkpoint}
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
        state = UPGRADES[number](state)
    return state
