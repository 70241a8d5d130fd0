"""`sweep`: try settings, over folds and seeds."""

from project.cli.arguments import Request
from project.cli.inputs import overrides_of
from project.core.errors import require
from project.studies.sweep import sweep


def run(request: Request) -> None:
    folder = dict(request.keys).get("run_dir", "")
    require(folder, "A sweep needs a folder, in which it can be continued. Add --run_dir runs/sweep.")
    vary: dict[str, str] = {}
    for text in request.vary:
        key, _, values = text.partition("=")
        require(key not in vary, f"{key} is varied twice. List all of its values at once: --vary {key}=A,B.")
        vary[key] = values
    sweep(
        request.config,
        [(key, value) for key, value in overrides_of(request) if key != "run_dir"],
        run_dir=folder,
        vary=vary,
        trials=request.trials,
        folds=request.folds,
        seeds=request.seeds,
    )
