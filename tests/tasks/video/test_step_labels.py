from pathlib import Path

import numpy as np
import pytest

from project import UserError
from project.data import VideoData
from project.spec import InputSpec
from tests import make
from tests.run import cli, fit, read_csv, scores

CLASSES = ["take", "open", "background"]
LABELS = {f"S{n}_Tea.v2": [2] * (2 + n) + [1] * 7 + [0] * (9 - n % 2) for n in range(6)}


def published(transposed=True, newline="\n", numbers=False):
    """Feature k is 1 during class k."""

    def write(name, lines):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).write_bytes("".join(f"{line}{newline}" for line in lines).encode())

    Path("set/features").mkdir(parents=True)
    for name, labels in LABELS.items():
        features = np.eye(5, dtype=np.float32)[labels]
        np.save(f"set/features/{name}.npy", features.T if transposed else features)
        write(f"groundTruth/{name}.txt", labels if numbers else [CLASSES[label] for label in labels])
    write("mapping.txt", [f"{number} {name}" for number, name in enumerate(CLASSES)])
    files = [f"{name}.txt" for name in LABELS]
    for split, held_out in {1: files[:2], 2: files[2:4]}.items():
        write(f"splits/test.split{split}.bundle", held_out)
        write(f"splits/train.split{split}.bundle", [file for file in files if file not in held_out])


def read(root="set", **options):
    return make.served(VideoData(root=root, **{"fps": 15, "val_fraction": 0} | options), InputSpec(fps=15))


@pytest.mark.parametrize("options", [{}, {"transposed": False}, {"newline": "\r\n"}, {"numbers": True}])
def test_each_step_has_its_line_and_its_column(options):
    published(**options)
    data = read()
    assert data.spec.channels == 5
    assert data.spec.classes[data.spec.background] == "background"
    for row, labels in enumerate(LABELS.values()):
        sample = data.load(row, training=False)
        assert sample["input"].argmax(1).tolist() == labels
        assert [data.spec.classes[label] for label in sample["target"]] == [CLASSES[own] for own in labels]


@pytest.mark.parametrize(("root", "rows"), [("set", [0, 1]), ("set/splits/train.split2.bundle", [2, 3])])
def test_the_root_chooses_the_split(root, rows):
    published()
    index = read(root).index
    assert index.rows("test").tolist() == rows
    assert len(index.rows("train")) == 4


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("groundTruth/S1_Tea.v2.txt", "take\n" * 9, "has 9 labels and features of shape"),
        ("groundTruth/S1_Tea.v2.txt", "pour\n" * 18, "mapping.txt lacks: pour"),
        ("groundTruth/S1_Tea.v2.txt", "take\n\n" + "open\n" * 16, "line 2 is empty"),
        ("splits/test.split1.bundle", "S5_Tea.v2.txt", "in the train bundle too"),
        ("splits/test.split1.bundle", "absent.txt", "absent"),
    ],
)
def test_files_that_disagree_are_named(file, text, message):
    published()
    Path("set", file).write_text(text)
    with pytest.raises(UserError, match=message):
        read()


def test_it_is_learned_scored_and_predicted():
    published()
    options = "--model.head MultiStage --model.head.width 8 --model.head.layers 2 --model.head.dropout 0"
    fit("video", "set", f"{options} --data.val_fraction 0 --trainer.max_epochs 30")
    assert scores("run", command="test")["test/f1_50"] == 1
    cli("predict --ckpt_path run --input set/features/S0_Tea.v2.npy")
    assert [row["label"] for row in read_csv("predictions.csv")] == ["background", "open", "take"]


def test_transposed_arrays_elsewhere_get_a_remedy_that_works():
    for number in range(6):
        Path(f"arrays/{number % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"arrays/{number % 2}/{number}.npy", np.ones((5, 10 + number)))
    with pytest.raises(UserError, match=r"\(width, steps\), set --data.transposed true"):
        read("arrays")
    assert read("arrays", transposed=True).spec.channels == 5
