"""Checkpoints of a net whose weights had other names, or another order, when they were written.

`transformers` renames, reorders and splits weights between its versions. The names in its published files
stay, so a checkpoint records which of its tensors make up each of those.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from project.core.errors import require, some
from project.core.protocols import Checkpoint

Names = dict[str, list[str]]  # for each published weight, the tensors that hold it, joined on the first axis
REMEDY = "If it is the same network, install the version of transformers in its run's source/versions.txt."
# Earlier checkpoints lack the record, and an older version cannot know the names that a later one gave.
SPELLINGS = {
    r"^(vision_)?model\.": "",
    r"^encoder\.(layer\.|$)": "layers.",
    r"attention\.(?:attention|self)\.([qkv])(?:uery|ey|alue)\.": r"attention.\1_proj.",
    r"attention\.output\.dense\.": "attention.o_proj.",
    r"intermediate\.dense\.": "mlp.fc1.",
    r"output\.dense\.": "mlp.fc2.",
    r"(attention\.|self\.|relative_position_bias\.)+(?=relative_position_bias_table)": "",
}


class Move(NamedTuple):
    stored: list[str]
    own: dict[str, Tensor]

    def apply(self, stored: list[Tensor]) -> list[Tensor]:
        """To the weights themselves, or to what an optimizer keeps for them."""
        if len(stored) == len(self.own):
            return stored
        if not stored[0].ndim:  # a count of steps
            return [stored[0].clone() for _ in self.own]
        return [part.clone() for part in torch.cat(stored).split([len(own) for own in self.own.values()])]


def common_name(name: str) -> str:
    """The same for a weight or a part, whichever version has named it."""
    name += "."
    for pattern, replacement in SPELLINGS.items():
        name = re.sub(pattern, replacement, name)
    return name[:-1]


def record_names(model: nn.Module) -> Checkpoint:
    names = {place: own for place, _, own in _changing_parts(model)}
    return {"published_names": names} if names else {}


def _changing_parts(model: nn.Module) -> Iterator[tuple[str, nn.Module, Names]]:
    for place, part in model.named_modules():
        if names := getattr(part, "published_names", None):
            yield f"{place}.", part, names


def under_present_names(model: nn.Module, checkpoint: Checkpoint) -> Checkpoint:
    """The entries that change under the model's present names. `ReorderOptimizers` sees to the optimizers."""
    moves = [move for part in _changing_parts(model) for move in _moves(*part, checkpoint)]
    if not moves:
        return {}
    weights = checkpoint.keys() & {"state_dict", "current_model_state"}  # the second, of weight averaging
    return {key: _moved(checkpoint[key], moves) for key in weights} | {"moves": moves}


def _moves(place: str, part: nn.Module, names: Names, checkpoint: Checkpoint) -> list[Move]:
    """In the checkpoint's order. There are none if it needs none, or if it holds another kind of net."""
    own = part.state_dict()
    stored = {
        key.removeprefix(place): v for key, v in checkpoint["state_dict"].items() if key.startswith(place)
    }
    if not stored or list(stored) == list(own):
        return []
    recorded = names if stored.keys() == own.keys() else checkpoint.get("published_names", {}).get(place)
    then = {common_name(name): keys for name, keys in (recorded or {key: [key] for key in stored}).items()}
    pairs = [(then.pop(common_name(name), []), keys) for name, keys in names.items()]
    pairs += [(keys, []) for keys in then.values()]
    # Tables of indices follow from the config, and only some versions store them.
    alone = [key for old, new in pairs if not (old and new) for key in old + new]
    odd = [key for key in alone if (own | stored)[key].is_floating_point()]
    require(not odd, f"The checkpoint's backbone and this one differ in {some(odd, 2)}. {REMEDY}")
    order = {key: number for number, key in enumerate(stored)}
    return [
        Move([place + key for key in old], {place + key: own[key] for key in new})
        for old, new in sorted(pairs, key=lambda pair: [order[key] for key in pair[0]])
    ]


def _moved(weights: dict[str, Tensor], moves: list[Move]) -> dict[str, Tensor]:
    rest, moved = dict(weights), dict[str, Tensor]()
    for move in moves:
        if (stored := [rest.pop(key) for key in move.stored]) and move.own:
            moved |= zip(move.own, move.apply(stored), strict=True)
        else:
            moved |= move.own
    return rest | moved


class ReorderOptimizers(pl.Callback):
    """An optimizer stores its state by the weights' places, which followed the order of their names then."""

    def __init__(self) -> None:
        self.checkpoint: Checkpoint = {}

    def on_load_checkpoint(
        self, trainer: pl.Trainer, model: pl.LightningModule, checkpoint: Checkpoint
    ) -> None:
        self.checkpoint = checkpoint if "moves" in checkpoint else {}

    def on_fit_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        """The optimizers exist by now, and Lightning has yet to give them their state."""
        checkpoint, self.checkpoint = self.checkpoint, {}
        names = {weight: name for name, weight in model.named_parameters()}
        for optimizer, state in zip(trainer.optimizers, checkpoint.get("optimizer_states", ()), strict=False):
            groups = [[names[weight] for weight in group["params"]] for group in optimizer.param_groups]
            _reorder(state, groups, checkpoint["moves"])


def _reorder(state: Checkpoint, groups: list[list[str]], moves: list[Move]) -> None:
    """Number the state by the places of the present names in `groups`."""
    refusal = f"The checkpoint's optimizer has other groups of weights than this one. {REMEDY}"
    require(len(groups) == len(state["param_groups"]), refusal)
    moving, then = {name for move in moves for name in move.own}, state["state"]
    now: dict[int, dict[str, Tensor]] = {}
    numbers = {name: number for number, name in enumerate(name for group in groups for name in group)}
    for names, group in zip(groups, state["param_groups"], strict=True):
        steps = []
        for is_moving, run in groupby(names, moving.__contains__):
            own = dict.fromkeys(run, torch.empty(0))
            if is_moving:
                steps += [move for move in moves if not own.keys().isdisjoint(move.own)]
            else:
                steps += [Move([name], {name: own[name]}) for name in own]
        require(sum(len(move.stored) for move in steps) == len(group["params"]), refusal)
        places = iter(group["params"])
        for move in steps:
            kept = [then.get(next(places), {}) for _ in move.stored]
            for key in kept[0]:
                for name, value in zip(move.own, move.apply([own[key] for own in kept]), strict=True):
                    now.setdefault(numbers[name], {})[key] = value
        group["params"] = [numbers[name] for name in names]
    state["state"] = now
