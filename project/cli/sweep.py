"""Try settings, over folds and seeds."""

from project.cli.arguments import ConfigParser, Request
from project.core.errors import require

parser = ConfigParser(__doc__)
parser.add_list("--vary", metavar="KEY=A,B", help="values, or a range")
parser.add_argument("--trials", type=int, metavar="N", help="search with Optuna, not on a grid")
parser.add_argument("--folds", type=int, metavar="K", help="cross-validate each trial")
parser.add_argument("--seeds", type=int, default=1, metavar="N", help="repeat each trial")
parser.add_argument("--cluster", metavar="ADDRESS", help="do the runs on a Ray cluster")


def run(request: Request) -> None:
    from project.cli.inputs import overrides_of
    from project.studies.sweep import sweep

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
        cluster=request.cluster,
    )
