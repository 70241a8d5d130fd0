"""What the masks' values mean: as the config says, or else a legend, or else their own numbers."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from project.core.errors import require, some
from project.core.text import plain_label
from project.data.index import Index
from project.spec import BLANK
from project.tasks.segmentation.legends import Legend, merged, read_legend
from project.tasks.segmentation.mask_classes import (
    MaskClasses,
    MaskValues,
    example_mapping,
    parse_value,
    read_class_names,
    show_values,
)
from project.tasks.segmentation.mask_files import COLOUR
from project.tasks.segmentation.pairs import legend_files, unwrapped
from project.tasks.segmentation.source import DenseSource
from project.tasks.segmentation.survey import Survey

log = logging.getLogger(__name__)
CLASS_LIST = "classes.txt"


def survey_classes(
    source: DenseSource,
    index: Index,
    mapping: MaskValues | None,
    ignored: int | None,
    takes_declared: bool,
    note_unreadable: Callable[[int, str], None],
) -> Survey:
    """Without `takes_declared`, legends and nodata tags count for nothing."""
    if (names := source.class_names(index)) is not None:
        classes = _by_name(names, mapping or {}, ignored)
        survey = Survey(source, index, False, note_unreadable)
        survey.classify(classes, index, note_unreadable)
        return survey
    tables = list(dict.fromkeys(path for root in index.roots for path in legend_files(root)))
    mapped = MaskClasses.mapped(mapping, _listed(index.roots), ignored) if mapping else None
    survey = Survey(source, index, bool(mapped and mapped.in_colour), note_unreadable)
    if mapping and mapped:
        _warn_of_unread(tables, "data.mask_values names the classes.")
        classes = _by_mapping(survey, mapped, map(parse_value, mapping))
    elif not takes_declared:
        _warn_of_unread(tables, "The model was trained without them.")
        classes = _by_number(survey, _listed(index.roots), ignored, nodata=set())
    else:
        if lists := [path for root in index.roots if (path := _class_list(root))]:
            _warn_of_unread(tables, f"{lists[0]} names the classes.")
        classes = _by_legend(survey, lists or tables, ignored) or _by_number(
            survey, _listed(index.roots), ignored, survey.nodata
        )
        _warn_of_nodata(survey, classes)
    _report_ignored(survey, classes, ignored)
    survey.classify(classes, index, note_unreadable)
    return survey


def require_known(mapping: MaskValues, names: Sequence[str]) -> None:
    """Only of training data: other data may lack a class."""
    unknown = [name for name in mapping if plain_label(str(name)) not in names]
    require(not unknown, f"data.mask_values has the keys {some(unknown)}, but the classes are {some(names)}.")


def _by_name(names: Sequence[str], mapping: MaskValues, ignored: int | None) -> MaskClasses:
    """The numbers of shapes change with the data, all but the background's, so no setting may use them."""
    require(
        ignored in (None, 0, 255) and not any(isinstance(to, int) for to in mapping.values()),
        "These classes have names, not numbers. To merge or ignore some, unset data.ignore_index, and write "
        "--data.mask_values '{NAME: NEW_NAME, OTHER: null}'.",
    )
    renamed = {plain_label(str(name)): to for name, to in mapping.items()}
    own = {str(number): renamed.get(name, name) for number, name in enumerate(names)}
    return MaskClasses.mapped(own | {str(BLANK): None} | ({"0": None} if ignored == 0 else {}), None, None)


def _class_list(root: Path) -> Path | None:
    paths = (folder / CLASS_LIST for folder in (root, unwrapped(root), root.parent))
    return next((path for path in paths if path.is_file()), None)


def _listed(roots: Sequence[Path]) -> list[str] | None:
    listed, *others = (
        read_class_names(path.parent) if (path := _class_list(root)) else None for root in roots
    )
    require(
        all(other in (None, listed) for other in others),
        "data.val_root has another classes.txt than data.root.",
    )
    return listed


def _warn_of_unread(tables: Iterable[Path], reason: str) -> None:
    if unread := [path for path in tables if path.name != CLASS_LIST]:
        log.warning(f"These tables are not read: {some(unread)}. {reason}")


def _by_mapping(survey: Survey, classes: MaskClasses, mapped: Iterable[int]) -> MaskClasses:
    return classes.with_greys() if survey.use_greys(set(mapped)) else classes


def _by_legend(survey: Survey, paths: Sequence[Path], ignored: int | None) -> MaskClasses | None:
    """From those of the files that are legends of these masks. Whatever they lack is ignored."""
    found = survey.shares(), survey.shares(in_colour=True)
    legends = {path: read_legend(path) for path in paths}
    fitting = {path: own for path, own in legends.items() if any(_fit(own, shares) for shares in found)}
    _warn_of_unread(
        (path for path in paths if path not in fitting),
        "A legend has a column of names, and one of the values or colours that the masks hold. "
        f"A list of names alone must be called {CLASS_LIST}.",
    )
    if not fitting:
        return None
    legend, source = merged(fitting), some(list(fitting))
    numbers = {value: legend[value] for value in sorted(legend) if 0 <= value < COLOUR}
    colours = {colour: name for colour, name in legend.items() if colour >= COLOUR}
    palette = survey.shared_palette()
    # Where both fit as well, and one index stands for several colours, the colours are the safer guess.
    if (_fit(numbers, found[0]), bool(palette)) > (_fit(colours, found[1]), False):
        classes = _by_mapping(survey, MaskClasses.named(numbers, ignored), numbers)
    elif colours.keys() <= set(palette):
        classes = MaskClasses.named(_by_index(colours, palette, list(found[0])), ignored)
        classes = replace(classes, colours=[palette[value] for value in classes.values()])
    else:
        survey.use_colours()
        classes = MaskClasses.named(colours, ignored)
    log.info(f"The classes are those of {source}.")
    if lacking := {value: share for value, share in survey.shares().items() if value not in classes.numbers}:
        log.warning(
            f"The masks hold {show_values(list(lacking))} in {sum(lacking.values()):.1%} of the pixels. "
            f"The legend has no such class, so they are ignored. To train on them, add rows to {source}."
        )
    return classes


def _fit(legend: Legend, shares: dict[int, float]) -> float:
    """The share of pixels that it names. Black and white prove nothing unless the masks hold no more."""
    named = shares.keys() & legend.keys()
    is_theirs = named == shares.keys() or named - {0, 255, COLOUR, COLOUR + 0xFFFFFF}
    return round(sum(shares[value] for value in named), 9) if is_theirs else 0


def _by_index(colours: Legend, palette: list[int], found: list[int]) -> Legend:
    """A palette may repeat a colour, as in its padding. The indices that the masks use are meant."""
    return {
        index: name
        for colour, name in colours.items()
        for index in [value for value in found if palette[value] == colour] or [palette.index(colour)]
    }


def _by_number(
    survey: Survey, listed: list[str] | None, ignored: int | None, nodata: set[int]
) -> MaskClasses:
    """`nodata` is ignored, unless a list names it or only one class would be left."""
    by_grey = survey.use_greys(set())
    shares = survey.shares()
    blank = (nodata & shares.keys()) - {ignored, *range(len(listed or ()))}
    if not listed and len(shares.keys() - blank - {ignored}) < 2:
        blank = set()
    classes = MaskClasses.indexed([v for v in shares if v not in blank], listed, ignored, survey.root)
    if blank:
        share, others = sum(shares[value] for value in blank), [v for v in shares if v != ignored]
        log.warning(
            f"The masks declare {show_values(list(blank))} as nodata, so {share:.1%} of the pixels are "
            f"ignored, like data.ignore_index. To train on them, set {example_mapping(others)}."
        )
        classes = classes.without(blank)
    return classes.with_greys() if by_grey else classes


def _warn_of_nodata(survey: Survey, classes: MaskClasses) -> None:
    for value in sorted(survey.nodata):
        if classes.numbers.get(value, BLANK) != BLANK:
            log.warning(
                f"The masks declare {value} as nodata, but it is a class here. If those pixels are "
                f"unlabelled, train with --data.ignore_index {value}."
            )


def _report_ignored(survey: Survey, classes: MaskClasses, ignored: int | None) -> None:
    """The value that is usually ignored may be an object, so say what became of it."""
    if ignored is None or not (share := survey.shares().get(ignored)):
        return
    number = classes.numbers[ignored]
    meaning = "ignored" if number == BLANK else f"the class {classes.names[number]}"
    log.info(f"The masks' value {ignored}, in {share:.1%} of the pixels, is {meaning}.")
    held = {tuple(values) for values in survey.values.values() if ignored in values}
    if number == BLANK and held - {(255,)} == {(0, 255)}:
        log.warning(
            f"The masks of {survey.root} that hold 255 hold no class but 0. If 255 marks the object there, "
            "set --data.mask_values '{0: background, 1: object, 255: object}'."
        )
