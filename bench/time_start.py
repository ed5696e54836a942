"""Times a new process from loading OpenCL to a kernel's first result, and reports its peak memory.

Arguments: cpu or gpu, and the kernel's length in lines. It calls the C API directly, so that
little but the driver counts.
"""

import ctypes
import json
import sys
import time
from ctypes import byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p

ITEMS = 1024


def main() -> None:
    kind, lines = sys.argv[1], int(sys.argv[2])
    steps = "".join(f"x = (x ^ x >> {i % 13 + 3}) * {2 * i + 3}u;\n" for i in range(lines))
    body = f"uint x = get_global_id(0);\n{steps} p[get_global_id(0)] = x;"
    source = f"kernel void k(global uint *p) {{ {body} }}"
    results, platform, device = (c_uint32 * ITEMS)(), c_void_p(), c_void_p()
    size = c_size_t(ctypes.sizeof(results))

    start = time.perf_counter()
    cl = ctypes.CDLL("libOpenCL.so.1")

    def create(what: str, *args: object) -> c_void_p:
        function = getattr(cl, f"clCreate{what}")
        function.restype = c_void_p
        return c_void_p(function(*args, None))

    cl.clGetPlatformIDs(1, byref(platform), None)
    cl.clGetDeviceIDs(platform, c_uint64({"cpu": 2, "gpu": 4}[kind]), 1, byref(device), None)
    context = create("Context", None, 1, byref(device), None, None)
    queue = create("CommandQueue", context, device, c_uint64(0))
    buffer = create("Buffer", context, c_uint64(1), size, None)
    program = create("ProgramWithSource", context, 1, byref(c_char_p(source.encode())), None)
    cl.clBuildProgram(program, 1, byref(device), b"", None, None)
    kernel = create("Kernel", program, b"k")
    cl.clSetKernelArg(kernel, 0, c_size_t(ctypes.sizeof(buffer)), byref(buffer))
    cl.clEnqueueNDRangeKernel(queue, kernel, 1, None, byref(c_size_t(ITEMS)), None, 0, None, None)
    cl.clEnqueueReadBuffer(queue, buffer, 1, c_size_t(0), size, results, 0, None, None)
    seconds = time.perf_counter() - start

    x = ITEMS - 1
    for i in range(lines):
        x = (x ^ x >> (i % 13 + 3)) * (2 * i + 3) % (1 << 32)
    if results[-1] != x:
        sys.exit("WRONG RESULT, or a call failed")
    # Unlike getrusage, this does not count the process that started this one.
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print(json.dumps({"ms": seconds * 1e3, "mib": peak / 1024}), flush=True)


if __name__ == "__main__":
    main()
