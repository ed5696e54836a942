"""Makes a sequence of steps from a seed. Each step names a method of `Player`.

The player works out which events a command must wait for, so any steps can be left out.
"""

from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Any

from sequences.kernels import SHAPES, Kernel, float_kernels, random_kernel

Step = tuple[Any, ...]
# An allocation, whose name starts with its kind, and a number of words into it.
View = tuple[str, int]

SIZES = {
    "small": [(32, 12), (37, 19), (64, 24)],
    "large": [(64, 48), (257, 131), (512, 512), (1024, 300), (1000, 777)],
}
# A sub-buffer starts at a multiple of this many words.
ALIGNMENT = 32
QUEUES = ("main", "timed", "unordered")


@dataclass
class Sequence:
    width: int
    height: int
    kernels: list[Kernel]
    steps: list[Step]

    def __str__(self) -> str:
        used = sorted({step[2] for step in self.steps if step[0] in ("launch", "doomed")})
        lines = [f"w, h = {self.width}, {self.height}"]
        lines += [f"// {index}\n{self.kernels[index].source()}" for index in used]
        return "\n".join(lines + [f"{name}{tuple(rest)}" for name, *rest in self.steps])


class Generator:
    def __init__(self, seed: int, sizes: str) -> None:
        self.random = random = Random(seed)
        self.width, self.height = random.choice(SIZES[sizes])
        self.words = self.width * self.height
        self.temporaries = count()
        # Most programs keep to one shape, and launches of one shape are the easiest to join.
        usual = random.choice(["flat", "guarded", "plane", "guarded_plane", *SHAPES])
        styles = ["own", "own", "own", "stencil", "stencil", "any"]
        styles += random.choice([["image", "image"], ["address"], ["any"], []])
        self.kernels = [
            random_kernel(random, usual if self.often(0.8) else random.choice([*SHAPES]), style)
            for style in styles
        ]
        self.drawn = range(len(self.kernels))
        self.kernels += float_kernels(usual)
        half = -(-self.words // ALIGNMENT) * ALIGNMENT
        row = -(-self.width // ALIGNMENT) * ALIGNMENT
        self.shared = [(name, at) for name in ("svm", "usm") for at in (0, 0, 1, self.width)]
        plain = [(f"buffer{index}", 0) for index in range(4)]
        parts = [("wide", at) for at in (0, ALIGNMENT, row, half, half + ALIGNMENT)]
        others = random.choice([[], parts, parts, self.shared, [("host", 0)] * 2])
        self.views = plain + others
        self.images = [("image0", 0), ("image1", 0), ("image2", 0), *plain[:2]]

    def often(self, chance: float) -> bool:
        return self.random.random() < chance

    def overlap(self, a: View, b: View) -> bool:
        return a[0] == b[0] and abs(a[1] - b[1]) < self.words

    def view_for(self, kernel: Kernel, parameter: str, wish: View | None) -> View:
        takes = kernel.takes(parameter)
        views = {"words": self.views, "image": self.images, "address": self.shared}[takes]
        is_temporary = wish is not None and wish[0].startswith("temporary") and takes == "words"
        return wish if wish and (wish in views or is_temporary) else self.random.choice(views)

    def launch(
        self, queue: str, index: int, o: View | None = None, a: View | None = None
    ) -> list[Step]:
        """With the wished-for output and first input, where those make no race."""
        kernel = self.kernels[index]
        while True:
            views = [self.view_for(kernel, *it) for it in (("o", o), ("a", a), ("b", None))]
            if all(
                not self.overlap(views[0], view) or (view == views[0] and kernel.may_alias(name))
                for name, view in zip("ab", views[1:], strict=True)
            ):
                break
            o = o if self.often(0.8) else None
        skip = self.random.choice([0] * 12 + [1, self.height // 2])
        return [("launch", queue, index, *views, self.random.randrange(1000), skip)]

    def chain(self, queue: str, style: str) -> list[Step]:
        """Each launch reads what the last one wrote."""
        pick, steps = self.random.choice, []
        start, other = pick(self.views), pick(self.views)
        indices = [pick(self.drawn[:3] if self.often(0.6) else self.drawn) for _ in range(6)]
        if style == "floats":
            indices = list(range(len(self.drawn), len(self.kernels)))
        elif style == "time steps":
            indices = [pick(self.drawn[3:])] * pick([3, 4, 9])
        elif style == "in place":
            indices = [pick(self.drawn[:3]) for _ in range(pick([2, 3, 6]))]
        last = start
        for at, index in enumerate(indices):
            wish = {"in place": last, "floats": last, "time steps": (other, start)[at % 2]}.get(
                style
            )
            if style == "temporaries" and at + 1 < len(indices):
                wish = (f"temporary{next(self.temporaries)}", 0)
            if style == "floats" and self.often(0.5):
                wish = (f"temporary{next(self.temporaries)}", 0)
            steps += self.launch(queue, index, wish, last)
            written = steps[-1][3]
            if last[0].startswith("temporary") and last != written:
                steps.append(("release", last[0], self.often(0.15)))
            last = written
        return steps

    def overwriting(self, queue: str) -> list[Step]:
        """Writes a view, perhaps reads it, and then writes all or most of it again."""
        pick, target = self.random.choice, self.random.choice(self.views)
        steps = self.launch(queue, pick(self.drawn), target)
        steps += self.launch(queue, pick(self.drawn), None, target) * self.often(0.6)
        again = self.launch(queue, pick(self.drawn), target)
        doomed = [("doomed", *again[0][1:])]
        return steps + pick([again, again, doomed, [self.transfer(queue, target, "fill")]])

    def transfer(self, queue: str, view: View, name: str) -> Step:
        start = self.random.choice([0, 0, 0, 1, self.words // 3])
        size = self.words - start - self.random.choice([0, 0, 0, 1, self.words // 2])
        if name != "copy":
            return (name, queue, view, start, size, self.random.randrange(1000))
        is_shared = view in self.shared
        sources = [it for it in self.views + self.shared if (it in self.shared) == is_shared]
        source = self.random.choice([it for it in sources if not self.overlap(it, view)])
        if self.often(0.5):
            view, source = source, view
        return (name, queue, view, start, size, source, self.random.choice([0, start]))

    def interruption(self, queue: str, written: View) -> list[Step]:
        """Something that may come between two launches, and is often about the first's output."""
        pick = self.random.choice
        queue = queue if self.often(0.6) else pick(QUEUES)
        view = written if self.often(0.7) and "image" not in written[0] else pick(self.views)
        transfers = ["fill", "copy", "write", "read", "read", "map", "read_without_events"]
        return pick(
            [
                *([self.transfer(queue, view, name)] for name in transfers),
                self.launch(queue, pick(self.drawn), None, view),
                self.launch(queue, pick(self.drawn), view),
                [("image_copy", queue, pick(self.images[:3]), view, self.often(0.5))],
                *[[("callback", view)]] * 2,
                [(pick(["marker", "barrier", "flush", "hold"]), queue)],
                [(pick(["wait", "poll"]), self.random.randrange(4))],
            ]
        )

    def round(self) -> list[Step]:
        pick = self.random.choice
        queue = pick(("main", "main", *QUEUES))
        styles = ["in place", "temporaries", "time steps", "floats", "mixed"]
        steps: list[Step] = []
        for _ in range(pick([1, 1, 2])):
            steps += (
                self.overwriting(queue) if self.often(0.25) else self.chain(queue, pick(styles))
            )
        noise, mixed = pick([0, 0, 0.15, 0.5]), []
        for step in steps:
            mixed.append(step)
            if step[0] == "launch" and self.often(noise):
                mixed += self.interruption(queue, step[3])
        start = pick([[("hold", queue)]] * 4 + [[("record", queue)], []])
        return [("keep_events", self.often(0.5)), *start, *mixed, ("settle", self.often(0.5))]

    def varied(self, steps: list[Step]) -> list[Step]:
        """The same round again, which a remembered plan may not fit."""
        again = list(steps)
        launches = [at for at, step in enumerate(steps) if step[0] == "launch"]
        at = self.random.choice(launches)
        _, queue, index, o, a, b, _, skip = steps[at]
        if self.often(0.5) or index not in self.drawn:
            again[at] = ("launch", queue, index, o, a, b, self.random.randrange(1000), skip)
        else:
            (again[at],) = self.launch(queue, index, *self.random.choice([(o, None), (None, a)]))
        return again


def generate(seed: int, sizes: str) -> Sequence:
    generator, steps = Generator(seed, sizes), []
    for _ in range(4):
        first = generator.round()
        steps += first * generator.random.choice([1, 1, 2, 6])
        for _ in range(generator.random.choice([0, 1, 2])):
            steps += generator.varied(first)
    return Sequence(generator.width, generator.height, generator.kernels, steps)
