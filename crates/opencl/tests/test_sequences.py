"""Random sequences of commands give the same results whether or not launches are joined.

`MANYLANE_SEEDS=100..200` names other seeds, and `MANYLANE_DRIVER` another build of the driver.
"""

import os
import pickle
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import pytest
from sequences.generate import Sequence, generate

HERE = Path(__file__).parent
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parents[2] / "target")).resolve() / "debug"
DRIVER = Path(os.environ.get("MANYLANE_DRIVER", BUILT / "libmanylane_opencl.so"))
JOINED = re.compile(r", fused|in strips:|side by side:|as a graph:")


@dataclass
class Outcome:
    observed: str
    trace: str


class Machine:
    """Runs sequences in new processes, which share a cache of compiled kernels."""

    def __init__(self, folder: Path, device: str) -> None:
        (folder / "manylane.icd").write_text(f"{DRIVER}\n")
        self.kind, self.sizes = "cpu" if device == "cpu" else "gpu", "large"
        self.env = os.environ | {"OCL_ICD_VENDORS": str(folder), "XDG_CACHE_HOME": str(folder)}
        self.env["MANYLANE_TRACE"] = "join"
        if device == "stand_in":
            (folder / "libcuda.so.1").symlink_to(BUILT / "deps/libmanylane_cuda_stand_in.so")
            self.env["LD_LIBRARY_PATH"], self.sizes = str(folder), "small"

    def run(self, sequences: dict[int, Sequence], mode: str) -> dict[int, Outcome]:
        """Those that began. If the process fails, the last one says how."""
        done = subprocess.run(
            ["timeout", str(100 + 20 * len(sequences)), sys.executable, "-m", "sequences.play"],
            input=pickle.dumps((self.kind, sequences)),
            cwd=HERE,
            env=self.env | ({} if mode == "default" else {"MANYLANE_JOIN": mode}),
            capture_output=True,
        )
        printed, traced = (
            re.split(r"(?m)^== \d+\n", text.decode())[1:] for text in (done.stdout, done.stderr)
        )
        assert printed, done.stderr.decode()
        if done.returncode:
            printed[-1] += f"exit status {done.returncode}: {traced[-1][-600:]}"
        return dict(zip(sequences, map(Outcome, printed, traced), strict=False))

    def difference(self, sequence: Sequence, mode: str) -> str | None:
        alone, joined = (self.run({0: sequence}, it)[0].observed for it in ("0", mode))
        pairs = zip_longest(alone.splitlines(), joined.splitlines())
        first = next(((a, b) for a, b in pairs if a != b), None)
        return first and f"alone:  {first[0]}\njoined: {first[1]}\n...{joined[-600:]}"

    def reduced(self, sequence: Sequence, mode: str) -> Sequence:
        size = len(sequence.steps)
        while size := size // 2:
            for start in reversed(range(0, len(sequence.steps), size)):
                steps = sequence.steps[:start] + sequence.steps[start + size :]
                if self.difference(replace(sequence, steps=steps), mode):
                    sequence = replace(sequence, steps=steps)
        return sequence


def seeds(usual: range) -> range:
    first, _, end = os.environ.get("MANYLANE_SEEDS", "").partition("..")
    return range(int(first), int(end or int(first) + 1)) if first else usual


NO_GPU = pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="needs an NVIDIA GPU")


@pytest.mark.parametrize(
    ("device", "usual"),
    [("cpu", range(4)), ("stand_in", range(4, 6)), pytest.param("real", range(20), marks=NO_GPU)],
)
def test_joining_changes_nothing(tmp_path: Path, device: str, usual: range) -> None:
    machine = Machine(tmp_path, device)
    sequences = {seed: generate(seed, machine.sizes) for seed in seeds(usual)}
    alone = machine.run(sequences, "0")
    for seed, outcome in alone.items():
        assert "exit status" not in outcome.observed, f"seed {seed}: {outcome.observed[-700:]}"
        assert not JOINED.search(outcome.trace)
    modes = ["always", "default", *["strips", "fuse"] * ("MANYLANE_SEEDS" in os.environ)]
    for mode in modes:
        outcomes = machine.run(sequences, mode)
        for seed, outcome in outcomes.items():
            # A plan that fails is dropped, which would not show in the results.
            assert not re.search("panicked| failed: |internal error", outcome.trace), outcome.trace
            if outcome.observed != alone[seed].observed:
                least = machine.reduced(sequences[seed], mode)
                difference = machine.difference(least, mode) or outcome.observed[-700:]
                pytest.fail(f"seed {seed}, MANYLANE_JOIN={mode}\n{least}\n{difference}", False)
        share = sum(bool(JOINED.search(it.trace)) for it in outcomes.values()) / len(outcomes)
        print(f"{mode}: launches were joined in {share:.0%} of the seeds")
        assert share > 0.5 or mode != "always"


UNJOINABLE = """
import sys, pyopencl as cl
queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices(cl.device_type.CPU)))
source = '''kernel void turn(global int *p) {
    local int t[64];
    t[get_local_id(0)] = p[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < 1000; i++) p[get_global_id(0)] = p[get_global_id(0)] * 3 ^ t[i % 64];
}'''
turn = cl.Program(queue.context, source).build().turn
buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 1 << 16)
while True:
    gate = cl.UserEvent(queue.context)
    for groups in (256, 255):
        turn(queue, (64 * groups,), (64,), buffer, wait_for=[gate])
    gate.set_status(cl.command_execution_status.COMPLETE)
    queue.finish()
"""


def test_a_fruitless_study_is_not_made_again(tmp_path: Path) -> None:
    command, environment = (
        ["timeout", "60", sys.executable, "-c", UNJOINABLE],
        Machine(tmp_path, "cpu").env,
    )
    for verdict in ("Nothing to gain:", "Nothing to gain, as found earlier:"):
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as child:
            said = next((line for line in child.stderr if line.startswith("Nothing")), "")
            child.terminate()
        assert said.strip() == verdict
