"""Finds the code blocks of the manual, and the programs that some of them quote."""

import re
from dataclasses import dataclass

from processes import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "c_examples/README.md"]
# CI runs each of these.
EXAMPLES = [
    "c_examples/**/*.c*",
    "examples/*.rs",
    "python/examples/*.py",
    "tests/runtimes/native/libtorch.cpp",
]
INDENTED = "indented"


@dataclass
class Block:
    page: str
    heading: str
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def paragraphs(self):
        return self.code.strip("\n").split("\n\n")

    def is_excerpt(self):
        """Whether one example has all of its paragraphs, in this order. Only the layout may differ."""
        wanted = ".*".join(re.escape(_without_layout(paragraph)) for paragraph in self.paragraphs())
        programs = (program for pattern in EXAMPLES for program in ROOT.glob(pattern))
        return any(re.search(wanted, _without_layout(program.read_text())) for program in programs)


def _without_layout(code):
    return "".join(code.split())


def blocks_of(page, text):
    heading, previous, lines = "", "", enumerate(text.splitlines(), 1)
    for number, line in lines:
        if fence := re.match(r"[ >]*(`{3,}|~{3,})(.*)", line):
            code = ""
            for _, line in lines:
                if line.lstrip(" >").startswith(fence[1]):
                    break
                code += line + "\n"
            yield Block(page, heading, number, fence[2].strip(), code)
            line = ""
        elif line.startswith("#"):
            heading, line = line.lstrip("# "), ""
        elif line.startswith(("    ", "\t")) and line.strip() and not previous:
            yield Block(page, heading, number, INDENTED, line)
        previous = line.strip()


BLOCKS = [block for page in PAGES for block in blocks_of(str(page.relative_to(ROOT)), page.read_text())]
