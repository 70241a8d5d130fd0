"""Score a checkpoint on the val split."""

from project.cli.arguments import ConfigParser, Request

parser = ConfigParser(__doc__)
parser.add_checkpoint()
parser.add_path("--output", "write the scores as JSON")
parser.add_path("--predictions", "write each sample's prediction beside its label", "FILE")


def run(request: Request) -> None:
    from project.cli.evaluate import evaluate

    evaluate(request, "val")
