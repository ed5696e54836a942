"""Twenty model-written pipelines that nothing was tuned on. Do not study them.

Each takes Halide's module or Manylane's and a size, and returns its input, data for it, its
output, an array for that, and a function that applies a schedule written by hand for a CPU.
`HEXAGON` has six of them again, with schedules for HVX.
"""

import sys
from pathlib import Path

# A runner may be given this file by its path.
sys.path.insert(0, str(Path(__file__).parents[1]))

from pipelines import unseen_images, unseen_integers, unseen_numeric

PIPELINES = [*unseen_images.PIPELINES, *unseen_numeric.PIPELINES, *unseen_integers.PIPELINES]
HEXAGON = unseen_integers.HEXAGON
