"""From a request to what the engine takes."""

import os
from pathlib import Path

from project.cli.arguments import Request
from project.core.checkpoint import find_checkpoint
from project.core.files import require_apart
from project.core.sweep import best_checkpoints
from project.engine.config import Config, Layer, find_config, flatten, last_value, read_config, read_layers
from project.engine.load import Loaded, load
from project.engine.merge import Typed


def overrides_of(request: Request) -> list[tuple[str, object]]:
    return [(key, Typed(value)) for key, value in request.keys]


def config_of(request: Request) -> Config:
    config = read_config(_layers(request))
    _protect_inputs(request, config, [])
    return config


def load_for(request: Request) -> Loaded:
    layers = _layers(request)
    request.ckpt_path = request.ckpt_path or last_value(layers, "ckpt_path")
    if members := best_checkpoints(request.ckpt_path):
        from project.studies.ensemble import load_ensemble

        loaded = load_ensemble(request.command, layers, members, request.trust, bool(request.explain))
    else:
        loaded = load(layers, request.ckpt_path, request.trust)
    _protect_inputs(request, loaded.config, members)
    return loaded


def _layers(request: Request) -> list[Layer]:
    return read_layers(request.config, overrides_of(request))


def _protect_inputs(request: Request, config: Config, members: list[Path]) -> None:
    named = [v for v in flatten(config["data"]).values() if isinstance(v, str) and os.path.isfile(v)]
    checkpoints = members or ([find_checkpoint(request.ckpt_path)] if request.ckpt_path else [])
    for output in (request.output, request.predictions):
        require_apart(output, *checkpoints, request.input, *map(find_config, request.config), *named)
    require_apart(request.output, request.predictions)
