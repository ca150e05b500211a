"""The pages of the manual, and the examples on them."""

from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt

from tests.locations import ROOT

PAGES = ["README.md", "benchmarks/reference/README.md"]
PAGES += sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def spans(page):
    """What stands within its lines: text, code, links and images."""
    return [span for token in tokens(page) for span in token.children or ()]


def blocks(page, *languages):
    """Its fenced blocks in these languages, or all of them."""
    fences = (token for token in tokens(page) if token.type == "fence")
    found = (Block(page, one.map[0] + 1, one.info.strip(), one.content) for one in fences)
    return [block for block in found if not languages or block.language in languages]
