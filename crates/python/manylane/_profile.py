"""Where a call's time and memory went."""

from __future__ import annotations

import html
from collections.abc import Callable
from dataclasses import dataclass

from . import _native


@dataclass(frozen=True)
class FuncProfile:
    """What one function took, without its producers."""

    name: str
    seconds: float
    """Of all threads together."""
    bytes: int
    """Its largest single storage, which each thread may have one of."""
    lanes: list[int]
    """How many points each definition computes at once."""
    recomputation: float | None
    """The points that were computed, over those in the box that was needed."""
    within: str | None
    """The function whose time includes this one's, if it is computed too finely to be timed."""


class Profile:
    """Prints as a table, and shows as one in a notebook."""

    def __init__(self, call: Callable[[], object], runs: int) -> None:
        profiles = [_native.Profile(call) for _ in range(max(runs, 1))]
        self._profile = min(profiles, key=_native.Profile.seconds)
        self.seconds = self._profile.seconds()
        self.funcs = [FuncProfile(*fields) for fields in self._profile.funcs()]
        self.remarks = self._profile.remarks()

    def __repr__(self) -> str:
        return str(self._profile).rstrip()

    def _repr_html_(self) -> str:
        def each(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        headings, *rows = self._profile.rows()
        body = "".join(f"<tr>{each('td', row)}</tr>" for row in rows)
        return (
            f"<table><caption>The call took {self.seconds * 1e3:.3f} ms.</caption>"
            f"<thead><tr>{each('th', headings)}</tr></thead><tbody>{body}</tbody></table>"
            f"<ul>{each('li', self.remarks)}</ul>"
        )


def profile(callable: _native.Pipeline, *arguments: object, runs: int = 3) -> Profile:
    """Calls the result of `compile_to_callable` with timers, and tells of the quickest run."""
    timed = callable.profiled()
    return Profile(lambda: timed(*arguments), runs)
