"""Takes out of a project's files whatever names something that the project lacks."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from pathlib import PurePath

from project.core import PACKAGE

MARKER = re.compile(r"(?m)^ *# needs: .*\n| *# needs: .*|^<!-- needs: [^>]*>\n| ?<!-- needs: [^>]*>")
SENTENCE = r"(?s)\S.*?(?:[.:?]\s+(?=[A-Z`*\[!])|\Z)"


@cache
def mentions(text: str) -> set[str]:
    """Words, `"quoted"` words, `#anchors`, and neighbours: `a b`, `a: b`, and `a.b`, also for `a/b`."""
    quoted = [f'"{word}"' for word in re.findall(r"""[`"'](\w+)\\?(?=[`"'])""", text)]
    pairs = re.findall(r"\b(?=(\w+(?:[./ ]|: )\w+))", text)
    return {*re.findall(r"\w+", text), *re.findall(r"#[\w-]+", text), *quoted} | {
        pair.replace("/", ".") for pair in pairs
    }


class Pruner:
    """Holds the names of what is missing. They grow, because whatever goes is missing too."""

    def __init__(self, missing: set[str]) -> None:
        self.missing = missing

    def lacks(self, text: str) -> bool:
        return not self.missing.isdisjoint(mentions(text))

    def forget(self, path: PurePath) -> None:
        path = path.parent if path.stem == "__init__" else path
        self.missing.add(".".join(path.with_suffix("").parts[-2:]))
        if path.suffix == ".md" and path.parts[0] == "docs":
            self.missing.add(path.name)
        if path.suffix == ".yaml":
            self.missing |= {f'"{path.stem}"', f"config {path.stem}"}

    def prune(self, path: PurePath, text: str) -> str | None:
        """What is left of a file. None means that it goes whole."""
        if path.parts[0] == PACKAGE:
            return self._module(text) if path.suffix == ".py" else text
        if path.suffix == ".py":
            return self._tests(path, text)
        if not self.lacks(text):
            return text
        if path.suffix == ".md":
            return self._page(text)
        if path.parts[0] in ("configs", "notebooks") or path.parts[:2] == ("tests", "configs"):
            text = re.sub(r"(?m)^#.*\n", self._unless_lacking, text)
            return None if self.lacks(text) else text
        text = re.sub(r"[,|]\w+", self._unless_lacking, text)  # one of several extras
        return self._lines(text)

    def _unless_lacking(self, found: re.Match[str]) -> str:
        return "" if self.lacks(found[0]) else found[0]

    def _lines(self, text: str) -> str:
        # A line, with its comment and, in a Makefile, its recipe.
        pattern = r"(?m)(?:^ *#.*\n)*^.*\n(?:\t.*\n)*"
        return re.sub(r"\n{3,}", "\n\n", re.sub(pattern, self._unless_lacking, text)).rstrip() + "\n"

    def _imports(self, tree: ast.Module) -> Iterator[tuple[ast.stmt, str]]:
        """Each import of something missing, with the name that it gives."""
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    if self.lacks(f"{getattr(node, 'module', '')}.{alias.name}"):
                        yield node, alias.asname or alias.name

    def _module(self, text: str) -> str:
        """In the package, an import goes with the lines that use it, and a marker with its statement."""
        tree, lines = ast.parse(text), dict(enumerate(text.splitlines(keepends=True), 1))
        imports = list(self._imports(tree))
        names = {name for _, name in imports}
        self.missing |= names
        gone = {number for number, line in lines.items() if self.lacks("".join(MARKER.findall(line)))}
        gone |= {node.lineno for node, _ in imports}
        for node in ast.walk(tree):
            if isinstance(node, ast.stmt) and node.lineno in gone:
                gone.update(range(node.lineno, (node.end_lineno or 0) + 1))
            elif isinstance(node, ast.Name) and node.id in names:
                gone.add(node.lineno)
        kept = "".join(line for number, line in lines.items() if number not in gone)
        return kept.replace("TYPE_CHECKING:\nelse", "TYPE_CHECKING:\n    pass\nelse")

    def _tests(self, path: PurePath, text: str) -> str | None:
        """A case goes from its list, or else the whole test or helper. Ruff removes the idle imports."""
        fixtures = {name.removeprefix("conftest.") for name in self.missing}
        local = Pruner(fixtures | {name for _, name in self._imports(ast.parse(text))})
        source = text.encode()  # the columns of ast count bytes
        while found := next(local._lacking_parts(source), None):
            node, start, end = found
            source = source[:start] + re.sub(rb"\A\s*,", b"", source[end:])
            if isinstance(node, ast.stmt):
                if path.parts[0] != "tests":
                    return None  # a script is of no use in pieces
                names = {getattr(node, "name", ""), *map(ast.unparse, getattr(node, "targets", []))} - {""}
                local.missing |= names
                self.missing |= {f"{path.stem}.{name}" for name in names}
        return source.decode() if b"def test_" in source or not path.stem.startswith("test_") else None

    def _lacking_parts(self, source: bytes) -> Iterator[tuple[ast.AST, int, int]]:
        starts = [0, 0, *(newline.end() for newline in re.finditer(b"\n", source))]  # of each line
        for node in ast.parse(source).body:
            top = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            start, end = starts[top], starts[(node.end_lineno or 0) + 1]
            if isinstance(node, ast.Import | ast.ImportFrom) or not self.lacks(source[start:end].decode()):
                continue
            for first, last in _cases(node):
                left = starts[first.lineno] + first.col_offset
                right = starts[last.end_lineno or 0] + (last.end_col_offset or 0)
                if self.lacks(source[left:right].decode()):
                    yield first, left, right
            yield node, start, end

    def _page(self, text: str) -> str:
        """A section goes with its heading. Elsewhere a row, an item, a command or a sentence goes."""
        kept: list[str] = []
        skipped = 0  # the level of the heading whose section is being left out
        for block in [*re.findall(r"(?m)(?:^<!--.*\n)?^```(?s:.*?)^```\n|(?:^.+\n)+", text), "# The end"]:
            if level := _level(block):
                while kept and _level(kept[-1]) >= level:  # nothing is left under that heading
                    kept.pop()
                if not skipped or level <= skipped:
                    skipped = level if self.lacks(block) else 0
            if not skipped and (rest := self._block(block)):
                kept.append(rest)
            elif not skipped and kept[-1].endswith(":\n"):  # the sentence that led up to the block
                lead = "".join(re.findall(SENTENCE, kept.pop())[:-1]).rstrip()
                kept += [f"{lead}\n"] if lead else []
        page = "\n".join(kept[:-1])
        self.missing |= _anchors(text) - _anchors(page)
        return page

    def _block(self, block: str) -> str:
        if not self.lacks(block):
            return block
        if block.startswith("<!--") and self.lacks(block.partition("\n")[0]):
            return ""
        block = re.sub(r"`[^`\n]+`(?:,\s`[^`\n]+`)*(,| and| or)\s`[^`\n]+`", self._enumeration, block)
        if block.endswith(("```\n", "|\n")):
            rows = re.sub(r"(?:.*\\\n)*.*\n", self._unless_lacking, block)
            return rows if rows.count("\n") > 2 and not re.search("```(python|yaml|bash)", block) else ""
        unit = r"(?m)^\S.*\n(?: .*\n)*" if re.match(r"-|\d+\.", block) else SENTENCE
        if unit is SENTENCE and self.lacks(re.findall(SENTENCE, block)[0]):
            return ""  # the other sentences lean on the first
        rest = re.sub(unit, self._unless_lacking, block).rstrip()
        return rest and f"{rest}\n"

    def _enumeration(self, found: re.Match[str]) -> str:
        items = [item for item in re.findall(r"`[^`]+`", found[0]) if not self.lacks(item)]
        if not items or not self.lacks(found[0]):
            return found[0]
        return f"{', '.join(items[:-1])}{found[1]} {items[-1]}" if items[1:] else items[0]


def _cases(node: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr]]:
    """The first and last node of each item of a `parametrize` or a table, if it has several."""
    marks = [mark.args[-1] for mark in getattr(node, "decorator_list", []) if getattr(mark, "args", None)]
    for table in [*marks, getattr(node, "value", None)]:
        if isinstance(table, ast.List) and len(table.elts) > 1:
            yield from zip(table.elts, table.elts, strict=True)
        if isinstance(table, ast.Dict) and len(table.keys) > 1:
            yield from ((key or value, value) for key, value in zip(table.keys, table.values, strict=True))


def _level(block: str) -> int:
    return len(block) - len(block.lstrip("#"))


def _anchors(page: str) -> set[str]:
    headings = re.findall(r"(?m)^#+ (.*)", page)
    return {"#" + re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
