"""Plain text as LaTeX that pdflatex can set."""

import re
import unicodedata

from probreg.report.numbers import SUBSCRIPTS, SUPERSCRIPTS

_SMALL_GREEK = r"""\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu
    \nu \xi o \pi \rho \varsigma \sigma \tau \upsilon \varphi \chi \psi \omega"""
_CAPITAL_GREEK = r"""A B \Gamma \Delta E Z H \Theta I K \Lambda M N \Xi O \Pi P \Sigma T \Upsilon
    \Phi X \Psi \Omega"""
_MATHEMATICS = {
    **dict(zip("αβγδεζηθικλμνξοπρςστυφχψω", _SMALL_GREEK.split(), strict=True)),
    **{
        letter: rf"\mathrm{{{name}}}" if len(name) == 1 else name
        for letter, name in zip("ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ", _CAPITAL_GREEK.split(), strict=True)
    },
    "−": "-",
    "×": r"\times",
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "√": r"\surd",
    "∞": r"\infty",
    "∆": r"\Delta",
}
_MATHEMATICS |= {
    accented: rf"\acute{{{_MATHEMATICS[unicodedata.normalize('NFD', accented)[0]]}}}"
    for accented in "άέήίόύώΆΈΉΊΌΎΏ"
}
_COMMANDS = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: f"${command}$" for sign, command in _MATHEMATICS.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "€": r"\texteuro{}",
        "†": r"\dag{}",
        "–": "--",
    }
)
_LEVELLED = str.maketrans(SUPERSCRIPTS + SUBSCRIPTS, "0123456789-" * 2)


def as_latex(text: str) -> str:
    text = unicodedata.normalize("NFC", text)
    text = "{}".join(own.translate(_COMMANDS) for own in re.split("(?<=-)(?=-)", text))  # no dash
    text = re.sub(f"[{SUPERSCRIPTS}]+", lambda run: f"$^{{{run[0].translate(_LEVELLED)}}}$", text)
    return re.sub(f"[{SUBSCRIPTS}]+", lambda run: f"$_{{{run[0].translate(_LEVELLED)}}}$", text)


def needs_unicode_engine(latex: str) -> bool:
    """Tell whether it has letters, such as Chinese or Cyrillic, that pdflatex cannot set."""
    return any(sign.isalpha() and ord(sign) > 0x24F for sign in latex)  # Latin Extended-B's end
