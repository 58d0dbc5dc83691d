"""Options in messages, spelled as their reader would type them: in Python, or at the command line.

Each message asks for the spelling as it is written, so the user's own text is never rewritten.
"""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_is_shell = False  # for the whole process, since worker threads raise errors too


@contextmanager
def for_the_shell() -> Iterator[None]:
    global _is_shell
    _is_shell = True
    try:
        yield
    finally:
        _is_shell = False


def per_reader(python: str, shell: str) -> str:
    """Choose between two wordings."""
    return shell if _is_shell else python


def in_python() -> str:
    """Mark a step that the command line lacks."""
    return per_reader("", " in Python")


def option(name: str, value: object = None) -> str:
    """Spell an option to use, with any value."""
    if value is None:
        return per_reader(f"{name}=", _flag(name))
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, str | list) else value
    return per_reader(f"{name}={text}", flags(name, value))


def hint(**options: bool | int | str | list[str]) -> str:
    """Spell options both for Python and for the command line."""
    given = {
        name: value[0] if isinstance(value, list) and len(value) == 1 else value
        for name, value in options.items()
    }
    arguments = ", ".join(option(name, value) for name, value in given.items())
    words = " ".join(flags(name, value) for name, value in given.items())
    return per_reader(f"{arguments} ({words})", words)


def as_given(name: str, value: object) -> str:
    """Spell an option with the value that the user gave it."""
    return per_reader(f"{name}={value!r}", flags(name, value))


def with_cov(cov_type: str | None = None, cluster: str | None = None) -> str:
    """Spell the step to another covariance, or to clusters."""
    if cluster is not None:
        return per_reader(f"fit.with_cov({option('cluster', cluster)})", flags("cluster", cluster))
    return per_reader(f'fit.with_cov("{cov_type}")', flags("cov_type", cov_type))


def refit(changes: Mapping[str, object]) -> str:
    """Spell the step to the same fit with some arguments changed."""
    arguments = (
        f"{name}=None" if value is None else option(name, value) for name, value in changes.items()
    )
    words = (_change(name, value) for name, value in changes.items())
    return per_reader(f"fit.refit({', '.join(arguments)})", f"Run again with {', '.join(words)}")


def flags(name: str, value: object) -> str:
    if isinstance(value, bool):
        return _flag(name if value else f"no_{name}")
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{_flag(name)} {_word(str(item))}" for item in values)


def _change(name: str, value: object) -> str:
    if name == "formula":
        return f"the formula {_word(str(value))}"
    return f"no {_flag(name)}" if value is None else flags(name, value)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _word(text: str) -> str:
    """Prefer double quotes, which Windows knows too, unless a shell would act on what they hold."""
    if re.fullmatch(r"[\w.,:-]+", text):
        return text
    return shlex.quote(text) if re.search(r'["$`\\!]', text) else f'"{text}"'
