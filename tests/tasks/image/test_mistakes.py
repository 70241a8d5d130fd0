from pathlib import Path

from sklearn.metrics import confusion_matrix

from tests import make
from tests.run import cli, fit, read_csv


def test_the_confusion_matrix_and_the_mistakes_are_files_in_the_run():
    make.photos("root/train"), make.photos("root/val", 2)
    Path("root/val/red/0.png").rename("root/val/blue/odd.png")
    run = fit("image", "root", "--pictures true --trainer.max_epochs 4").folder
    cli(f"validate --ckpt_path {run}/checkpoints/last.ckpt --predictions p.csv")
    rows = read_csv("p.csv")
    wrong = sorted((r for r in rows if r["label"] != r["prediction"]), key=lambda r: -float(r["confidence"]))
    listed = [
        [row[name] for name in ("path", "label", "prediction")] for row in read_csv(run / "mistakes.csv")
    ]
    assert listed == [list(row.values())[:3] for row in wrong]
    assert any(path.endswith("odd.png") for path, *_ in listed)
    matrix = [[int(cell) for cell in list(row.values())[1:]] for row in read_csv(run / "confusion.csv")]
    assert (
        matrix == confusion_matrix(*([row[key] for row in rows] for key in ("label", "prediction"))).tolist()
    )
    assert (run / "confusion.png").exists()
    assert (run / "mistakes.png").exists()
