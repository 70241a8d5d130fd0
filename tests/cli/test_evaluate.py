import shutil
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from sklearn import metrics

from project import Predictor, UserError
from project.models import ImageClassifier
from tests import make
from tests.run import checkpoint, cli, fit, read_csv, scores, tiny


def test_validate_repeats_the_runs_own_score(trained):
    best, found = checkpoint(trained("image"), "best")["metrics"], scores(trained("image"))
    assert all(
        found[name] == pytest.approx(best[name], abs=1e-6) for name in ("val/loss", "val/acc", "val/f1")
    )


def test_scores_equal_scikit_learns(trained):
    make.photos("mixed")
    for source, target in [("red/0", "blue/a"), ("red/1", "blue/b"), ("green/0", "red/c")]:
        Path(f"mixed/{source}.png").rename(f"mixed/{target}.png")
    found = scores(trained("image"), "--data.root mixed --predictions each.csv --data.batch_size 7")
    rows = read_csv("each.csv")
    true, said = [row["label"] for row in rows], [row["prediction"] for row in rows]
    assert true == [Path(row["path"]).parent.name for row in rows]
    assert len(rows) == 30
    assert found["val/acc"] == pytest.approx(metrics.accuracy_score(true, said))
    assert found["val/f1"] == pytest.approx(metrics.f1_score(true, said, average="macro"))
    assert found["val/recall/blue"] == pytest.approx(metrics.recall_score(true, said, average=None)[0])
    assert found["val/precision/red"] == pytest.approx(metrics.precision_score(true, said, average=None)[2])


def test_other_data_is_matched_by_class_name(trained):
    shutil.rmtree(make.photos("fewer") / "blue")
    cli(f"validate --ckpt_path {trained('image')} --data.root fewer --predictions each.csv")
    assert {row["label"] for row in read_csv("each.csv")} == {"green", "red"}
    make.picture("fewer/mauve/0.png")
    assert "mauve" in cli(f"validate --ckpt_path {trained('image')} --data.root fewer", status=1).err


def test_a_grown_folder_leaks_nothing():
    run = fit("image", make.photos("photos")).folder
    before = scores(run)
    make.photos("photos", count=15)
    assert scores(run) == before


def test_test_needs_a_test_split(trained):
    assert "no test split" in cli(f"test --ckpt_path {trained('image')}", status=1).err
    make.photos("split/train"), make.photos("split/test", count=2)
    assert scores(trained("image"), "--data.root split", "test")["test/count/red"] == 2


def test_untrained_weights_are_not_scored(photos):
    assert "--ckpt_path" in cli(f"validate {tiny('image', photos)}", status=1).err


def test_what_is_typed_beats_the_checkpoint(trained):
    plain = scores(trained("image"))["val/loss"]
    assert scores(trained("image"), "--model.label_smoothing 0.9")["val/loss"] > plain
    assert scores(trained("image"), "--data.image_size 16")["val/loss"] != plain


def test_predict_needs_nothing_but_the_checkpoint():
    fit("image", make.photos("photos"))
    cli("validate --ckpt_path run --predictions expected.csv")
    Path("run/checkpoints/best.ckpt").rename("model.ckpt")
    shutil.rmtree("run"), Path("photos").rename("moved")
    expected = read_csv("expected.csv")[::-1]
    names = [row["path"].replace(str(Path("photos").absolute()), "moved") for row in expected]
    Path("inputs.csv").write_text("\n".join(["path", *names]))
    cli("predict --ckpt_path model.ckpt --input inputs.csv --top_k 3")
    rows = read_csv("predictions.csv")
    assert [(row["path"], row["label"]) for row in rows] == [
        (n, r["prediction"]) for n, r in zip(names, expected, strict=True)
    ]
    assert sum(float(rows[0][f"confidence{end}"]) for end in ("", "_2", "_3")) == pytest.approx(1, abs=1e-5)
    (row,) = Predictor("model.ckpt", "cpu")(names[0])
    assert (row["label"], row["confidence"]) == (
        rows[0]["label"],
        pytest.approx(float(rows[0]["confidence"]), abs=1e-5),
    )


def test_predict_marks_an_unreadable_file_and_goes_on(trained):
    make.picture("in/b.png"), Path("in/a.png").write_text("no picture"), make.picture("in/c.png")
    assert "1 of 3" in cli(f"predict --ckpt_path {trained('image')} --input in", status=1).err
    rows = read_csv("predictions.csv")
    assert [(bool(row["label"]), bool(row["error"])) for row in rows] == [
        (False, True),
        (True, False),
        (True, False),
    ]
    with pytest.raises(UserError, match=r"a\.png"):
        Predictor(trained("image"))("in")


def test_predict_never_overwrites_its_input(trained, photos):
    Path("list.csv").write_text(f"path\n{photos}/red/0.png\n")
    cli(f"predict --ckpt_path {trained('image')} --input list.csv --output list.csv", status=1)
    assert Path("list.csv").read_text() == f"path\n{photos}/red/0.png\n"


def test_keep_head_is_timms_own_classifier():
    torch.manual_seed(0)
    net = timm.create_model("test_resnet.r160_in1k", pretrained=False).eval()
    torch.save(net.state_dict(), "weights.pth")
    for name in ("n01440764", "goldfish", "2"):
        make.picture(f"photos/val/{name}/0.png", size=(200, 170), seed=len(name))
    model = "--model.backbone test_resnet.r160_in1k --model.pretrained weights.pth --model.keep_head true"
    cli(f"validate --config finetune {model} --data.root photos --predictions each.csv")
    rows = read_csv("each.csv")
    assert [row["label"] for row in rows] == ["great white shark", "goldfish", "tench"]
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    for row in rows:
        expected = net(transform(Image.open(row["path"]))[None]).softmax(1).max().item()
        assert float(row["confidence"]) == pytest.approx(expected, abs=2e-6)


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def tampered(trained, change):
    contents = checkpoint(trained("image"))
    change(contents)
    torch.save(contents, "foreign.ckpt")
    return "foreign.ckpt"


def with_backbone(path):
    return lambda contents: contents["model"]["init_args"].update(
        backbone={"class_path": path, "init_args": {}}
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda contents: contents.update(extra=Payload()), "could run code"),
        (lambda contents: contents.update(format_version=99), "version 99"),
        (lambda contents: contents["model"].update(class_path="stranger.Model"), "--trust stranger"),
        (lambda contents: contents["data"].update(class_path="stranger.Data"), "--trust stranger"),
        (with_backbone("stranger.Net"), "--trust stranger"),
        (with_backbone("project.data.module.Path"), "--trust"),
        (lambda contents: contents["model"]["init_args"].update(backbone="stranger.Net"), "no model named"),
    ],
)
def test_a_foreign_checkpoint_runs_no_code(trained, monkeypatch, change, message):
    Path("stranger.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(".")
    path = tampered(trained, change)
    assert message in cli(f"validate --ckpt_path {path}", status=1).err
    with pytest.raises(UserError, match=message):
        Predictor(path)
    assert not Path("ran").exists()


def test_typed_keys_lend_no_trust_to_what_the_checkpoint_names(trained):
    path = tampered(
        trained, lambda contents: contents["data"].update(class_path="project.nets.pretrained.Counter")
    )
    assert "--trust" in cli(f"validate --ckpt_path {path} --data.root photos", status=1).err


def test_trust_admits_the_users_own_class(photos):
    run = fit("image", photos, "--model.backbone tests.parts.Plain --model.backbone.width 5").folder
    assert "--trust tests.parts" in cli(f"validate --ckpt_path {run}", status=1).err
    assert "val/acc" in scores(run, "--trust tests.parts")
    with pytest.raises(UserError, match=r"tests\.parts"):
        ImageClassifier.load_from_checkpoint(run)
    assert ImageClassifier.load_from_checkpoint(run, trust=["tests.parts"]).backbone.width == 5
