"""Train, or continue a run."""

from project.cli.arguments import ConfigParser, Request

parser = ConfigParser(__doc__)
parser.add_argument("--print_config", action="store_true", help="print the complete config, and stop")
parser.add_checkpoint()


def run(request: Request) -> None:
    from project.cli.inputs import overrides_of
    from project.engine.config import require_model
    from project.engine.fit import fit, resolve_config
    from project.engine.yaml_text import to_yaml

    if not request.print_config:
        fit(request.config, overrides_of(request), ckpt_path=request.ckpt_path, trust=request.trust)
        return
    config = resolve_config(request.config, overrides_of(request))
    require_model(config)
    print(to_yaml(config), end="", flush=True)
