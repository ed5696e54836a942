"""Runs sequences, and prints all that a program could observe of them.

Standard input holds a pickle of the device's type and the sequences, by name.
"""

import os
import pickle
import sys
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sequences import driver
from sequences.driver import answer, attempt, call, create, status
from sequences.generate import QUEUES, Sequence, View
from sequences.kernels import PRELUDE
from sequences.memory import Allocation, words_at

PATIENCE = 60
FAILURE = -1234
RECORDABLE = ("launch", "fill", "copy")


@dataclass
class Issued:
    """A command, or a user event if it has no queue."""

    queue: str | None
    event: int
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)


class Player:
    def __init__(self, kind: str, sequence: Sequence) -> None:
        self.sequence, self.is_cpu = sequence, kind == "cpu"
        device = answer("clGetDeviceIDs", driver.platform(), driver.DEVICE_TYPES[kind], 1)
        self.context = create("clCreateContext", None, 1, [device], None, None)
        properties = (0, driver.PROFILING, driver.OUT_OF_ORDER)
        self.queues = {
            name: create("clCreateCommandQueue", self.context, device, bits)
            for name, bits in zip(QUEUES, properties, strict=True)
        }
        self.kernels: dict[int, int] = {}
        self.allocations: dict[str, Allocation] = {}
        self.released: list[Allocation] = []
        self.survivors: list[int] = []
        self.issued: list[Issued] = []
        self.events: list[int] = []
        self.gates: list[int] = []
        self.held: dict[str, list[int]] = defaultdict(list)
        self.doomed_events: list[tuple[str, int, int]] = []
        self.recording: tuple[int, Issued] | None = None
        self.keeps_events = True
        # Each is asked, once the queues have finished, for what it saw.
        self.witnesses: list[tuple[str, Callable[[], object]]] = []
        self.label = ""

    def play(self) -> None:
        for at, (name, *arguments) in enumerate(self.sequence.steps):
            self.label = f"step {at}, {name}"
            is_recorded = self.recording and name in RECORDABLE
            if not is_recorded or self.recording[1].queue != arguments[0]:
                self.submit_recording()
            getattr(self, name)(*arguments)
        self.submit_recording()
        self.settle(True)
        for kernel in self.kernels.values():
            call("clReleaseKernel", kernel)
        for allocation in self.allocations.values():
            allocation.release()
            assert allocation.is_shared or allocation.destroyed.wait(PATIENCE), "memory leaks"
        for queue in self.queues.values():
            call("clReleaseCommandQueue", queue)
        call("clReleaseContext", self.context)

    def see(self, witness: Callable[[], object]) -> None:
        self.witnesses.append((self.label, witness))

    def allocation(self, name: str) -> Allocation:
        if name not in self.allocations:
            made = Allocation(self.context, name, self.sequence.width, self.sequence.height)
            self.allocations[name] = made
            if made.is_shared:
                # No other queue has a command that uses it, and this one has none at all.
                queue = create("clCreateCommandQueue", self.context, self.device(), 0)
                size = made.initial.nbytes
                call("clEnqueueSVMMemcpy", queue, 1, made.handle, made.initial, size, 0, 0, 0)
                call("clReleaseCommandQueue", queue)
        return self.allocations[name]

    def device(self) -> int:
        return answer("clGetCommandQueueInfo", self.queues["main"], 0x1091, 8)

    def user_event(self) -> int:
        self.events.append(create("clCreateUserEvent", self.context))
        return self.events[-1]

    def enqueue(self, name: str, queue: str, arguments: Any, waits: list[int], keep: bool) -> int:
        event = np.zeros(1, np.uint64)
        first = () if name == "clEnqueueCommandBufferKHR" else (self.queues[queue],)
        call(name, *first, *arguments, len(waits), waits, event if keep else None)
        self.events += [int(event[0])] * keep
        return int(event[0])

    def event_of(self, earlier: Issued) -> int:
        """A marker stands in for an event that was not asked for."""
        if not earlier.event:
            assert earlier.queue
            self.fail_doomed()
            earlier.event = self.enqueue("clEnqueueMarkerWithWaitList", earlier.queue, (), [], True)
            earlier.queue = None
        return earlier.event

    def waits(self, command: Issued) -> list[int]:
        """The events that keep a command from racing with earlier ones."""
        assert command.queue
        waits, uses = self.held.pop(command.queue, []), {*command.reads, *command.writes}
        for earlier in self.issued:
            is_ordered = earlier.queue == command.queue != "unordered"
            conflicts = uses & {*earlier.writes} or {*earlier.reads} & {*command.writes}
            if conflicts and not is_ordered:
                waits.append(self.event_of(earlier))
        return waits

    def issue(self, name: str, command: Issued, *arguments: Any) -> None:
        assert command.queue
        if self.recording:
            buffer, whole = self.recording
            name = name.replace("Enqueue", "Command") + "KHR"
            # The destination follows a flag that only `clEnqueueSVMMemcpy` has.
            arguments = arguments[1:] if "Memcpy" in name else arguments
            call(name, buffer, None, None, *arguments, 0, None, None, None)
            call("clCommandBarrierWithWaitListKHR", buffer, None, None, 0, None, None, None)
            whole.reads += command.reads
            whole.writes += command.writes
            return
        keep = self.keeps_events or command.queue == "unordered"
        command.event = self.enqueue(name, command.queue, arguments, self.waits(command), keep)
        self.issued.append(command)

    def open_gates(self) -> None:
        while self.gates:
            call("clSetUserEventStatus", self.gates.pop(), driver.COMPLETE)
        self.fail_doomed()

    def fail_doomed(self) -> None:
        """A queue reports a failure once, so this hears of each before anything else can."""
        doomed, self.doomed_events = self.doomed_events, []
        for _, gate, _ in doomed:
            call("clSetUserEventStatus", gate, FAILURE)
        if doomed:
            self.open_gates()
        for queue, _, event in doomed:
            codes = attempt("clFinish", self.queues[queue]), status(event)
            assert codes[1] < 0, "a launch ran after its event had failed"
            self.see(lambda codes=codes: codes)

    def bound(self, index: int, views: list[View], p: int, skip: int) -> tuple[Any, ...]:
        """The arguments of a launch, whose kernel is made ready."""
        kernel, width, height = self.sequence.kernels[index], *self.size()
        if index not in self.kernels:
            text = np.frombuffer((PRELUDE + kernel.source()).encode(), np.uint8)
            pointers, sizes = [text.ctypes.data], [text.size]
            program = create("clCreateProgramWithSource", self.context, 1, pointers, sizes)
            call("clBuildProgram", program, 0, None, None, None, None)
            self.kernels[index] = create("clCreateKernel", program, b"k")
            call("clReleaseProgram", program)
        handle = self.kernels[index]
        for at, (name, offset) in enumerate(views):
            memory, takes = self.allocation(name), kernel.takes("oab"[at])
            value = memory.image() if takes == "image" else memory.words(offset)
            if takes == "words" and memory.is_shared:
                setter = {"svm": "SVMPointer", "usm": "MemPointerINTEL"}[memory.kind]
                call(f"clSetKernelArg{setter}", handle, at, value)
            else:
                call("clSetKernelArg", handle, at, 8, [value])
            if takes == "address":
                setting = {"svm": 0x11B6, "usm": 0x4203}[memory.kind]
                call("clSetKernelExecInfo", handle, setting, 8, [value])
        for at, value in enumerate((p, width, height), 3):
            call("clSetKernelArg", handle, at, 4, np.array([value], np.uint32))
        offset, items, group = kernel.range(width, height, skip)
        return handle, len(items), offset, items, group

    def size(self) -> tuple[int, int]:
        return self.sequence.width, self.sequence.height

    def submit_recording(self) -> None:
        if self.recording:
            (buffer, whole), self.recording = self.recording, None
            call("clFinalizeCommandBufferKHR", buffer)
            self.issue("clEnqueueCommandBufferKHR", whole, 0, None, buffer)
            call("clReleaseCommandBufferKHR", buffer)

    # The steps.

    def launch(self, queue: str, index: int, o: View, a: View, b: View, p: int, skip: int) -> None:
        prints = ["printed"] * ("printf" in self.sequence.kernels[index].write)
        command = Issued(queue, 0, [a[0], b[0]], [o[0], *prints])
        self.issue("clEnqueueNDRangeKernel", command, *self.bound(index, [o, a, b], p, skip))

    def doomed(self, queue: str, index: int, o: View, a: View, b: View, p: int, skip: int) -> None:
        """A launch that waits for a user event which will fail."""
        gate, arguments = self.user_event(), self.bound(index, [o, a, b], p, skip)
        event = self.enqueue("clEnqueueNDRangeKernel", queue, arguments, [gate], True)
        self.doomed_events.append((queue, gate, event))

    def fill(self, queue: str, view: View, start: int, size: int, value: int) -> None:
        memory, pattern = self.allocation(view[0]), np.array([value], np.uint32)
        command, target = Issued(queue, 0, [], [view[0]]), memory.words(view[1])
        if memory.kind == "usm" and not self.recording:
            self.issue("clEnqueueMemFillINTEL", command, target + 4 * start, pattern, 4, 4 * size)
        elif memory.is_shared:
            self.issue("clEnqueueSVMMemFill", command, target + 4 * start, pattern, 4, 4 * size)
        else:
            self.issue("clEnqueueFillBuffer", command, target, pattern, 4, 4 * start, 4 * size)

    def copy(self, queue: str, to: View, start: int, size: int, source: View, first: int) -> None:
        command = Issued(queue, 0, [source[0]], [to[0]])
        target, origin = (self.allocation(name).words(offset) for name, offset in (to, source))
        if self.allocation(to[0]).is_shared:
            pointers = target + 4 * start, origin + 4 * first
            self.issue("clEnqueueSVMMemcpy", command, 0, *pointers, 4 * size)
        else:
            places = 4 * first, 4 * start
            self.issue("clEnqueueCopyBuffer", command, origin, target, *places, 4 * size)

    def image_copy(self, queue: str, image: View, view: View, to_image: bool) -> None:
        if self.allocation(view[0]).is_shared:
            return
        pixels, words = self.allocation(image[0]).image(), self.allocation(view[0]).words(view[1])
        box = [0, 0, 0], [*self.size(), 1]
        if to_image:
            command = Issued(queue, 0, [view[0]], [image[0]])
            self.issue("clEnqueueCopyBufferToImage", command, words, pixels, 0, *box)
        else:
            command = Issued(queue, 0, [image[0]], [view[0]])
            self.issue("clEnqueueCopyImageToBuffer", command, pixels, words, *box, 0)

    def exchange(self, command: Issued, view: View, start: int, data: NDArray[Any]) -> None:
        """A read or a write that does not block."""
        memory = self.allocation(view[0])
        place = memory.words(view[1])
        if memory.is_shared:
            ends = (place + 4 * start, data) if command.writes else (data, place + 4 * start)
            self.issue("clEnqueueSVMMemcpy", command, 0, *ends, data.nbytes)
        else:
            name = "clEnqueueWriteBuffer" if command.writes else "clEnqueueReadBuffer"
            self.issue(name, command, place, 0, 4 * start, data.nbytes, data)
        self.see(lambda: zlib.crc32(data))

    def write(self, queue: str, view: View, start: int, size: int, value: int) -> None:
        data = np.arange(value, value + size, dtype=np.uint32)
        self.exchange(Issued(queue, 0, [], [view[0]]), view, start, data)

    def read(self, queue: str, view: View, start: int, size: int, _: int) -> None:
        self.exchange(Issued(queue, 0, [view[0]]), view, start, np.zeros(size, np.uint32))

    def read_without_events(self, queue: str, view: View, start: int, size: int, _: int) -> None:
        """The driver itself orders this after the other queues' writes."""
        memory, data = self.allocation(view[0]), np.zeros(size, np.uint32)
        may_be_held = any(it.queue is None for it in self.issued) or self.gates
        if memory.is_shared or may_be_held or self.doomed_events or queue == "unordered":
            return
        arguments = memory.words(view[1]), 1, 4 * start, data.nbytes, data
        self.enqueue("clEnqueueReadBuffer", queue, arguments, [], False)
        self.see(lambda: zlib.crc32(data))

    def map(self, queue: str, view: View, start: int, size: int, value: int) -> None:
        memory, command = self.allocation(view[0]), Issued(queue, 0, [], [view[0]])
        place, waits = memory.words(view[1]), self.waits(command)
        self.open_gates()
        flags, after = driver.MAP_READ_WRITE, (len(waits), waits, None)
        if memory.is_shared:
            address = place + 4 * start
            call("clEnqueueSVMMap", self.queues[queue], 1, flags, address, 4 * size, *after)
        else:
            span = 4 * start, 4 * size
            address = create(
                "clEnqueueMapBuffer", self.queues[queue], place, 1, flags, *span, *after
            )
        seen = zlib.crc32(words_at(address, size))
        self.see(lambda: seen)
        words_at(address, size)[::5] = value
        if memory.is_shared:
            self.issue("clEnqueueSVMUnmap", command, address)
        else:
            self.issue("clEnqueueUnmapMemObject", command, place, address)

    def callback(self, view: View) -> None:
        """On the last command. It looks at earlier events, and at memory that needs no map."""
        if not self.issued or not self.issued[-1].queue:
            return
        last, memory = self.issued[-1], self.allocation(view[0])
        in_order = [it for it in self.issued if it.queue == last.queue != "unordered"]
        before = [it.event for it in in_order if it.event]
        writers = [it for it in self.issued if view[0] in it.writes]
        may_look = memory.kind == "usm" and all(it is last or it in in_order for it in writers)
        event, done, calls, called = self.event_of(last), self.user_event(), [], threading.Event()

        def look(_event: int, code: int, _data: int) -> None:
            words = words_at(memory.handle, memory.size) if may_look else b""
            calls.append((code, [status(it) for it in before], zlib.crc32(words)))
            call("clSetUserEventStatus", done, driver.COMPLETE)
            called.set()

        pointer = driver.EventCallback(look)
        call("clSetEventCallback", event, driver.COMPLETE, pointer, None)
        self.issued.append(Issued(None, done, [view[0]] * may_look))
        self.see(lambda: (called.wait(PATIENCE), calls, bool(pointer)))

    def release(self, name: str, keeps_a_part: bool) -> None:
        if memory := self.allocations.pop(name, None):
            if keeps_a_part:
                self.survivors.append(memory.part(0))
                del memory.views[0]
            memory.release()
            self.released.append(memory)

    def hold(self, queue: str) -> None:
        """The queue's next command waits for the program, so that those after it pile up."""
        self.gates.append(self.user_event())
        self.held[queue].append(self.gates[-1])

    def record(self, queue: str) -> None:
        buffer = create("clCreateCommandBufferKHR", 1, [self.queues[queue]], None)
        self.recording = buffer, Issued(queue, 0)

    def keep_events(self, keeps: bool) -> None:
        self.keeps_events = keeps

    def marker(self, queue: str) -> None:
        self.fail_doomed()
        self.issue("clEnqueueMarkerWithWaitList", Issued(queue, 0))

    def barrier(self, queue: str) -> None:
        self.fail_doomed()
        self.issue("clEnqueueBarrierWithWaitList", Issued(queue, 0))

    def flush(self, queue: str) -> None:
        call("clFlush", self.queues[queue])

    def wait(self, back: int) -> None:
        for earlier in self.issued[-1 - back :][:1]:
            event = self.event_of(earlier)
            self.open_gates()
            call("clWaitForEvents", 1, [event])
            assert status(event) == driver.COMPLETE

    def poll(self, back: int) -> None:
        for earlier in self.issued[-1 - back :][:1]:
            event = self.event_of(earlier)
            self.open_gates()
            while status(event) > driver.COMPLETE:
                time.sleep(0.0002)

    def settle(self, looks_at_all: bool) -> None:
        self.open_gates()
        for queue in self.queues.values():
            call("clFinish", queue)
        lines = [f"{label}: {witness()}" for label, witness in self.witnesses]
        lines += self.contents() if looks_at_all else []
        self.check_events()
        words = np.zeros(self.size(), np.uint32)
        for part in self.survivors:
            self.enqueue(
                "clEnqueueReadBuffer", "main", (part, 1, 0, words.nbytes, words), [], False
            )
            lines.append(f"{self.label}: a part of a released buffer has {zlib.crc32(words)}")
            call("clReleaseMemObject", part)
        for memory in self.released:
            assert memory.destroyed.wait(PATIENCE), "a released buffer is kept"
        for event in self.events:
            call("clReleaseEvent", event)
        for done in (self.witnesses, self.survivors, self.released, self.issued, self.events):
            done.clear()
        self.held.clear()
        os.write(1, "".join(f"{line}\n" for line in lines).encode())

    def contents(self) -> list[str]:
        found = {}
        for name, memory in self.allocations.items():
            # On the CPU, programs read the memory that they lent without mapping it.
            is_lent = memory.kind == "host" and self.is_cpu
            found[name] = memory.initial if is_lent else memory.contents(self.queues["main"])
        return [f"{self.label}: {name} has {zlib.crc32(words)}" for name, words in found.items()]

    def check_events(self) -> None:
        commands = [it for it in self.issued if it.queue and it.event]
        assert all(status(it.event) == driver.COMPLETE for it in commands)
        times = [
            [
                answer("clGetEventProfilingInfo", it.event, name, 8)
                for name in driver.PROFILING_TIMES
            ]
            for it in commands
            if it.queue == "timed"
        ]
        assert all(each == sorted(each) for each in times), f"an event's times go back: {times}"
        assert all(a[3] <= b[2] for a, b in pairwise(times)), f"commands overlap: {times}"


def main() -> None:
    kind, sequences = pickle.load(sys.stdin.buffer)
    for name, sequence in sequences.items():
        for stream in (1, 2):
            os.write(stream, f"== {name}\n".encode())
        Player(kind, sequence).play()


if __name__ == "__main__":
    main()
