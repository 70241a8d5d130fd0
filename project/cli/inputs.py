"""From a request to what the engine takes."""

import os
from dataclasses import replace

from project.cli.arguments import Request
from project.core.checkpoint import find_checkpoint
from project.core.files import require_apart
from project.core.sweep import best_checkpoints
from project.engine.config import Config, Layer, find_config, flatten, last_value, read_config, read_layers
from project.engine.load import Loaded, load
from project.engine.merge import Typed
from project.studies.ensemble import load_ensemble


def overrides_of(request: Request) -> list[tuple[str, object]]:
    return [(key, Typed(value)) for key, value in request.keys]


def config_of(request: Request) -> Config:
    config = read_config(_layers(request))
    _protect_inputs(request, config)
    return config


def load_for(request: Request) -> Loaded:
    request.ckpt_path = request.ckpt_path or last_value(_layers(request), "ckpt_path")
    if members := best_checkpoints(request.ckpt_path):
        loaded = load_ensemble(
            request.command, _layers(request), members, request.trust, bool(request.explain)
        )
        for member in members:
            _protect_inputs(replace(request, ckpt_path=str(member)), loaded.config)
        return loaded
    loaded = load(_layers(request), request.ckpt_path, request.trust)
    _protect_inputs(request, loaded.config)
    return loaded


def _layers(request: Request) -> list[Layer]:
    return read_layers(request.config, overrides_of(request))


def _protect_inputs(request: Request, config: Config) -> None:
    named = [v for v in flatten(config["data"]).values() if isinstance(v, str) and os.path.isfile(v)]
    checkpoint = request.ckpt_path and find_checkpoint(request.ckpt_path)
    for output in (request.output, request.predictions):
        require_apart(output, checkpoint, request.input, *map(find_config, request.config), *named)
    require_apart(request.output, request.predictions)
