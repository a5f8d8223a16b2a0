"""Text and tables in LaTeX. They need the booktabs and graphicx packages."""

import re
import unicodedata
from collections.abc import Sequence

from cassikit.pictures.tables import Table, printable

_LOWER_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega"
)
_UPPER_GREEK = "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
_GREEK = zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", f"{_LOWER_GREEK} {_UPPER_GREEK}".split(), strict=True)
_SYMBOLS = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {'"': "''", "`": "{}`", "–": "--", "—": "---", "…": r"\dots{}", "’": "'", "ß": r"\ss{}", "ø": r"\o{}"}
    | {"×": r"$\times$", "±": r"$\pm$", "−": "$-$", "°": r"$^\circ$", "²": "$^2$", "µ": r"$\mu$"}
    | {letter: f"$\\{name}$" for letter, name in _GREEK}
)
#: The accent commands of LaTeX's default fonts, by combining character.
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def escaped(text: str) -> str:
    """LaTeX that prints this text, and obeys nothing in it."""
    without_ligatures = re.split("(?<=-)(?=-)", unicodedata.normalize("NFC", printable(text)))
    return "{}".join("".join(map(_character, part)) for part in without_ligatures)


def _character(character: str) -> str:
    if character in _SYMBOLS or character.isascii():
        return _SYMBOLS.get(character, character)
    decomposed = unicodedata.normalize("NFD", character)
    letter, marks = decomposed[0], decomposed[1:]
    if letter.isascii() and letter.isalpha() and (accent := _ACCENTS.get(marks)):
        return f"\\{accent}{{{letter}}}"
    # XeTeX and LuaTeX read any script. pdfTeX would stop at it, and so gets its code point.
    return rf"\ifdefined\Umathchar{{}}{character}\else{{}}U+{ord(character):04X}\fi{{}}"


def line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def environment(caption: str, alignment: str, header: str, body: Sequence[str], wide: bool = False) -> str:
    """A table of these lines, which shrinks to fit the page. A `wide` one spans a paper's two columns."""
    name = "table*" if wide else "table"
    lines = [
        rf"\begin{{{name}}}",
        r"\centering",
        rf"\caption{{{escaped(caption)}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        rf"\end{{{name}}}",
    ]
    return "\n".join(lines) + "\n"


def plain_table(table: Table) -> str:
    """The table as the terminal shows it, without its notes."""
    header, *body = (line([escaped(cell) for cell in row]) for row in (table.header, *table.rows))
    alignment = "".join("l" if index in table.text else "r" for index in range(len(table.header)))
    return environment(f"{table.title}.", alignment, header, body)
