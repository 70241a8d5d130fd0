"""From the numbers or colours in masks to classes."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from project.core.errors import UnreadableError, UserError, require, some
from project.core.files import read_text
from project.core.palette import class_colours
from project.core.text import plain_label
from project.spec import BLANK
from project.tasks.segmentation.mask_files import COLOUR, GREY, Mask

log = logging.getLogger(__name__)
MaskValues = dict[str, int | str | None]


def read_class_names(folder: Path) -> list[str] | None:
    """The lines of a `classes.txt`: the first names the value 0."""
    if not (path := folder / "classes.txt").is_file():
        return None
    names = [line.strip() for line in plain_label(read_text(path, 1 << 24)).strip().splitlines()]
    require(all(names), f"{path} has an empty line among its classes.")
    twice = [name for name, count in Counter(names).items() if count > 1]
    require(not twice, f"{path} names these classes twice: {some(twice)}.")
    return names


def parse_value(text: str) -> int:
    """A mask value as a config writes it: `255`, `#ff8000` or `255,128,0`."""
    text = str(text).strip("[]() ")
    if re.fullmatch(r"-?[0-9]{1,7}", text):
        return int(text)
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return COLOUR + int(text[1:], 16)
    parts = re.split(r"[, ]+", text)
    require(
        len(parts) == 3 and all(re.fullmatch("[0-9]{1,3}", part) and int(part) < 256 for part in parts),
        f"data.mask_values: {text} is neither a number nor a colour such as '#ff8000' or '255,128,0'.",
    )
    return COLOUR + int.from_bytes(bytes(map(int, parts)))


def written(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def show_values(values: list[int]) -> str:
    return some([written(value) for value in sorted(values)], 20)


def example_mapping(values: Collection[int]) -> str:
    """The option that makes each value a class of its own."""
    items = [f'"{written(value)}": {number}' for number, value in enumerate(sorted(values))]
    return f"--data.mask_values '{{{some(items, 40)}}}'"


@dataclass
class MaskClasses:
    names: list[str]
    numbers: dict[int, int]  # from a mask's value to a place in `names`, or to BLANK
    # For any other value. Without one, other values are ignored.
    remedy: str | None = "Give every value a class, or null, in data.mask_values."
    colours: list[int] | None = None  # of each class, where masks tell classes by colour
    is_declared: bool = False  # by a legend or a nodata tag

    @classmethod
    def mapped(cls, mapping: MaskValues, listed: list[str] | None, ignored: int | None) -> "MaskClasses":
        """From a config, which gives each value a class's name, its number, or null to ignore it."""
        mapping = {value: plain_label(to) if isinstance(to, str) else to for value, to in mapping.items()}
        targets = {parse_value(value): None if to == ignored else to for value, to in mapping.items()}
        named = list(dict.fromkeys(to for to in targets.values() if isinstance(to, str)))
        numbered = [to for to in targets.values() if isinstance(to, int)]
        names = listed or named or [str(number) for number in range(min(max(numbered, default=0), 65535) + 1)]
        unknown = [to for to in named if to not in names]
        unknown += [str(number) for number in numbered if not 0 <= number < len(names)]
        require(not unknown, f"data.mask_values names {some(unknown)}, but the classes are {some(names)}.")
        places = {None: BLANK} | {key: n for n, name in enumerate(names) for key in (n, name)}
        numbers = {value: places[to] for value, to in targets.items()}
        colours = _first_values({value: to for value, to in numbers.items() if value >= COLOUR}, len(names))
        return cls(names, numbers if ignored is None else {ignored: BLANK} | numbers, colours=colours)

    @classmethod
    def named(cls, legend: dict[int, str], ignored: int | None) -> "MaskClasses":
        """From a legend. In it 255 is a class if it is one of two, or one of a few tones for the eye."""
        mapping: MaskValues = {written(value): name for value, name in legend.items()}
        others = legend.keys() - {ignored}
        is_tone = ignored == 255 and (len(others) == 1 or _is_spread(others))
        if ignored is not None and ignored in legend and not is_tone:
            mapping[written(ignored)] = None
            log.warning(
                f"The legend calls {ignored} {legend[ignored]}, which is no class here, because that "
                "value is data.ignore_index. To train on it, set --data.ignore_index null."
            )
        return replace(cls.mapped(mapping, None, ignored), remedy=None, is_declared=True)

    @classmethod
    def indexed(
        cls, found: list[int], listed: list[str] | None, ignored: int | None, root: Path
    ) -> "MaskClasses":
        """Values are class numbers, if those `found` in the masks look like it."""
        if found == [0, 255]:
            require(
                len(listed) == 2 if listed else ignored is None,
                f"The masks of {root} hold only 0, 255, and 255 may be an object or unlabelled. For an "
                "object, set --data.mask_values '{0: 0, 255: 1}', or name both classes in classes.txt.",
            )
            return cls(listed or ["0", "255"], {0: 0, 255: 1})
        used = [value for value in found if value != ignored]
        highest = max(used, default=0)
        # Two tones with soft edges between them, or a few spread over the greys, are for the eye.
        spread = _is_spread(used) or (250 <= highest <= 255 and 255 in found)
        may_be_numbers = all(0 <= value < COLOUR for value in used)
        if not may_be_numbers or (spread and not listed):
            raise UserError(
                f"The masks of {root} hold {show_values(found)}, which are no class numbers. Give each a "
                f"class's number or name, or null to ignore it: {example_mapping(found)}. "
                + ("If they are numbers, list all classes in classes.txt. " if may_be_numbers else "")
                + "Masks must not be smoothed."
            )
        all_names = listed or [str(value) for value in range(highest + 1)]
        values = [value for value in range(len(all_names)) if value != ignored]
        numbers = {value: number for number, value in enumerate(values)}
        return cls(
            [all_names[value] for value in values],
            numbers | ({} if ignored is None else {ignored: BLANK}),
            f"{cls.remedy} For a class number, list all classes in classes.txt; "
            "for unlabelled pixels, set data.ignore_index.",
        )

    def without(self, values: set[int]) -> "MaskClasses":
        """Where each class has one value: those of these values go, and their pixels are ignored."""
        kept = {
            value: self.names[n] for value, n in self.numbers.items() if n != BLANK and value not in values
        }
        numbers = dict.fromkeys([*self.numbers, *values], BLANK) | {value: n for n, value in enumerate(kept)}
        return replace(self, names=list(kept.values()), numbers=numbers, is_declared=True)

    def with_greys(self) -> "MaskClasses":
        """For masks whose values are the greys of their palettes."""
        greys = {COLOUR + value * GREY: to for value, to in self.numbers.items() if 0 <= value < 256}
        return replace(self, numbers=self.numbers | greys)

    def hides_numbers(self, model_classes: list[str]) -> bool:
        """Whether a model knows these masks by their numbers, which were declared to be something else."""
        if not (self.is_declared and all(name.isdecimal() for name in model_classes)):
            return False
        blanks = {str(value) for value, number in self.numbers.items() if number == BLANK}
        return not set(self.names) <= set(model_classes) or not blanks.isdisjoint(model_classes)

    @cached_property
    def in_colour(self) -> bool:
        return max(self.numbers) >= COLOUR

    def values(self) -> list[int]:
        """What a predicted mask holds for each class: the masks' own number, where they have one."""
        own = {value: number for value, number in self.numbers.items() if 0 <= value < 65536}
        return _first_values(own, len(self.names)) or list(range(len(self.names)))

    def translate(self, mask: Mask, source: object) -> NDArray[np.int64]:
        values, numbers = np.array(sorted(self.numbers.items())).T
        places = values.searchsorted(mask).clip(max=len(values) - 1)
        if (unknown := values[places] != mask).any():
            if not self.remedy:
                return np.where(unknown, BLANK, numbers[places])
            raise UnreadableError(
                f"{source} has a mask that holds {show_values(np.unique(mask[unknown]).tolist())}, which is "
                f"none of the {len(self.names)} classes. {self.remedy}"
            )
        return numbers[places]


def _is_spread(values: Collection[int]) -> bool:
    return max(values, default=0) >= max(32, 4 * len(values))


def _first_values(numbers: dict[int, int], count: int) -> list[int] | None:
    """One for each class, if each has one."""
    own = {number: value for value, number in reversed(numbers.items())}
    return [own[number] for number in range(count)] if own.keys() >= set(range(count)) else None


def mask_image(
    labels: Mask, class_values: Sequence[int], colours: Sequence[str] | None = None
) -> Image.Image:
    """An image that holds each class's value. Its palette shows the classes' own `colours`, or any."""
    values = np.array(class_values)
    shown = (
        np.array([*map(ImageColor.getrgb, colours)], np.uint8) if colours else class_colours(len(values))[:-1]
    )
    if values.max() > 255:
        return Image.fromarray((shown if colours else values.astype(np.uint16))[labels])
    palette = np.zeros((256, 3), np.uint8)
    palette[values] = shown
    mask = Image.fromarray(values.astype(np.uint8)[labels])
    mask.putpalette(palette.tobytes())
    return mask
