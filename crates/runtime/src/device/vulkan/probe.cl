// Each work-item applies the operations that Vulkan may round loosely to three numbers of its own.

#define PROBE(T)                                                      \
    kernel void probe_##T(global T *all) {                            \
        global T *own = all + 8 * get_global_id(0);                   \
        T x = own[0], y = own[1], z = own[2];                         \
        own[0] = x / y, own[1] = 1 / y, own[2] = x / 3;               \
        own[3] = sqrt(x), own[4] = fma(x, y, z);                      \
        own[5] = x * y, own[6] = x + z;                               \
    }

PROBE(float)

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
PROBE(double)
#endif

// A float becomes a half, and a half a float.
kernel void probe_half(global float2 *all) {
    global float2 *own = all + get_global_id(0);
    float x = own->x, y = vload_half(2, (global half *)own);
    vstore_half(x, 0, (global half *)own);
    own->y = y;
}
