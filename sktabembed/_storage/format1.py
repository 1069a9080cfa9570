"""Format 1: every key that it has, and its translation to format 2. The keys never change.

Weights are keyed by the attribute paths of the modules in ``_nn``, and a description's
``"parameters"`` by the arguments of its public class.
"""

from typing import Any

State = dict[str, Any]

KEYS = {
    "file": "class version parameters attributes model progress",
    "model": "format encoder coding architecture weights member_weights temperature target_names "
    "neighbors",
    "encoder": "columns labelled statistics recodes frequencies medians embedded binary gapped "
    "scalers",
    "scaler": "method center_ scale_ knots_ n_features_in_",
    # Columns and codings, by their "kind".
    "number": "kind name decimal gap_words units",
    "duration": "kind name",
    "date": "kind name is_zoned cycles gap_words",
    "category": "kind name levels padded is_text",
    "ignored": "kind name",
    "values": "kind center scale link n_quantiles squeezed",
    "classes": "kind classes multilabel",
    "architecture": "embedding backbone category_encoding type_embedding positional_embedding "
    "n_members d plan custom",
    "description": "kind parameters own",
    "plan": "groups bounded n_thresholds n_knots edges",
    "neighbors": "rows targets row_weights count bandwidths weight",
    # Where partial_fit goes on from: "_progress" in a pickle, and "progress" in a file.
    "progress": "weights moments n_steps weight_unit bend",
    "moments": "step exp_avg exp_avg_sq",
    "checkpoint": "parameters data seed training",
    "training": "weights moments n_steps averaged kept order initial_loss history schedule "
    "averaging keeper net",
    "schedule": "n_epochs step_ progress_ rate_ hurried_",
    "averaging": "retained_",
    "keeper": "best_losses_ best_scores_ best_row_losses_ kept_epochs_ improved_epochs_ "
    "good_epochs_",
    "net": "stop_reason_",
}
# The keys that format 2 calls otherwise.
RENAMED = {
    "coding": "target_transform",
    "gapped": "with_missing",
    "squeezed": "asinh_targets",
    "bend": "huber_delta",
    "hurried_": "time_limited_",
}


def upgrade_model(state: State) -> State:
    model = _upgraded("model", state)
    return model | {
        "format": 2,
        "encoder": _upgrade_encoder(state["encoder"]),
        "target_transform": _upgraded(state["coding"]["kind"], state["coding"]),
    }


def upgrade_progress(state: State) -> State:
    return _upgraded("progress", state)


def upgrade_checkpoint(state: State) -> State:
    training = state["training"]
    return state | {
        "recipe": 1,
        "training": training | {"schedule": _upgraded("schedule", training["schedule"])},
    }


def _upgrade_encoder(state: State) -> State:
    """Date cycles were kept on their columns, and level statistics by their columns' names."""
    encoder, steps = _upgraded("encoder", state), []
    statistics, recodes = encoder.pop("statistics"), encoder.pop("recodes")
    encoder["columns"] = [_upgraded(column["kind"], column) for column in state["columns"]]
    for j, column in enumerate(encoder["columns"]):
        if column["kind"] == "date":
            steps.append({"kind": "date_cycles", "column": j, "cycles": column.pop("cycles")})
        elif (name := column["name"]) in statistics:
            tables = {"statistics": statistics[name], "recodes": recodes[name]}
            steps.append({"kind": "level_statistics", "column": j} | tables)
    return encoder | {"steps": steps}


def _upgraded(record: str, state: State) -> State:
    return {RENAMED.get(key, key): state[key] for key in KEYS[record].split()}
