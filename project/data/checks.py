"""What would make a run hopeless, or flatter its scores, as far as the index shows it."""

import logging
from collections import defaultdict
from unicodedata import normalize

from project.core.errors import complain, require, some
from project.data.index import SPLITS, Index, Rows
from project.spec import DataSpec, LabelKind

log = logging.getLogger(__name__)


def require_variety(index: Index, kind: LabelKind, spec: DataSpec) -> None:
    """Refuse labels from which nothing can be learned."""
    root = index.roots[0]
    if kind == spec.label_kind == "class" and len(spec.classes) < 2:
        complain(f"{root} has only the class {some(spec.classes)}. At least two are needed.")
    require(index.classes or kind != "tags", f"{root} has no tags.")
    if (values := index.values) is not None and len(rows := index.rows("train")):
        differ = any((values[row] != values[rows[0]]).any() for row in rows)
        require(differ, f"All training samples of {root} have the same label.")


def require_learnable(index: Index, train: Rows, val: Rows) -> None:
    """From how often each class occurs in the two splits."""
    if val.any() and not (train * val).any():
        trained, judged = (
            some([name for name, n in zip(index.classes, own, strict=True) if n]) for own in (train, val)
        )
        complain(
            f"{index.roots[-1]}: no validation sample has a class that training has. Training has {trained}; "
            f"validation has {judged}. Label both alike. Or name the training samples alone as --data.root, "
            "and a share of them is held out."
        )


def warn_of_odd_classes(classes: list[str], train_counts: Rows, all_counts: Rows) -> None:
    counts = zip(classes, train_counts, all_counts, strict=True)
    if untrained := [name for name, trained, present in counts if present and not trained]:
        log.warning(f"These classes are only in val or test, so they cannot be learned: {some(untrained)}.")
    warn_of_alike_names(classes)


def warn_of_alike_names(classes: list[str]) -> None:
    alike = defaultdict(list)
    for name in classes:
        alike["".join(normalize("NFKC", name).casefold().split()).rstrip(".")].append(repr(name))
    if twins := [" and ".join(names) for names in alike.values() if len(names) > 1]:
        log.warning(
            "These classes differ only in case or spaces, or by a full stop, and are kept apart: "
            f"{some(twins)}."
        )


def warn_of_shared_groups(index: Index) -> None:
    train, val, test = (set(index.groups[index.rows(split)].tolist()) - {b""} for split in SPLITS[:3])
    if shared := sorted(group.decode(errors="replace") for group in train & val | train & test | val & test):
        log.warning(f"These groups are in more than one split, which flatters the scores: {some(shared)}.")
