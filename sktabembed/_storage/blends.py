"""Format 2's keys for an ensemble. Its networks and encoders are stored as ``format2`` has them."""

import torch

from sktabembed._features.encoder import TableEncoder
from sktabembed._model.blend import Blend, Member
from sktabembed._model.foreign import ForeignModels
from sktabembed._model.model import Model
from sktabembed._model.trees import Forest, Trees
from sktabembed._storage import format2
from sktabembed._storage.descriptions import State

BLEND = ["weights", "target_names", "leaderboard"]
FOREST = format2.RECORDS["forest"][1]
FOREIGN = ["estimators", "categories", "labels"]


def write_blend(blend: Blend) -> State:
    """Each encoder is stored once, and a member has its position."""
    used = [getattr(member, "encoder", blend.encoder) for member in blend.members.values()]
    encoders = {id(encoder): encoder for encoder in [blend.encoder, *used]}
    return {key: getattr(blend, key) for key in BLEND} | {
        "format": 2,
        "encoders": list(map(format2.write_encoder, encoders.values())),
        "target_transform": format2.write_record(blend.target_transform),
        "intervals": blend.intervals and format2.write_record(blend.intervals),
        "members": {
            name: write_member(member) | {"encoder": list(encoders).index(id(encoder))}
            for (name, member), encoder in zip(blend.members.items(), used, strict=True)
        },
    }


def read_blend(state: State, device: torch.device) -> Blend:
    encoders = list(map(format2.read_encoder, state["encoders"]))
    members = {
        name: read_member(member, encoders[member["encoder"]], device)
        for name, member in state["members"].items()
    }
    transform = format2.read_record(state["target_transform"])
    plain, intervals = {key: state[key] for key in BLEND}, format2.read_optional(state, "intervals")
    return Blend(encoders[0], transform, members, intervals=intervals, **plain)


def write_member(member: Member) -> State:
    """Leave out its encoder."""
    if isinstance(member, Model):
        return format2.write_model(member) | {"kind": "networks", "encoder": None}
    if isinstance(member, Trees):
        forests = [{key: getattr(forest, key) for key in FOREST} for forest in member.forests]
        return {"kind": "trees", "forests": forests}
    return {"kind": "foreign"} | {key: getattr(member, key) for key in FOREIGN}


def read_member(state: State, encoder: TableEncoder, device: torch.device) -> Member:
    if state["kind"] == "networks":
        return format2.read_model(state, device, encoder)
    if state["kind"] == "trees":
        return Trees(encoder, [Forest(**{k: own[k] for k in FOREST}) for own in state["forests"]])
    return ForeignModels(**{key: state[key] for key in FOREIGN})
