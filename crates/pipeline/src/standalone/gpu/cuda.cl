// NVIDIA's driver, in the primary context of the first GPU. Programs are PTX.

#define MOST_BLOCKS_BEYOND_X 65535

int call_cuInit(Code, uint flags);
int call_cuDeviceGet(Code, global int *device, int ordinal);
int call_cuDevicePrimaryCtxRetain(Code, global Handle *context, int device);
int call_cuDevicePrimaryCtxRelease_v2(Code, int device);
int call_cuCtxPushCurrent_v2(Code, Handle context);
int call_cuCtxPopCurrent_v2(Code, private Handle *context);
int call_cuStreamCreate(Code, global Handle *stream, uint flags);
int call_cuStreamSynchronize(Code, Handle stream);
int call_cuStreamDestroy_v2(Code, Handle stream);
int call_cuModuleLoadData(Code, global Handle *module, constant char *text);
int call_cuModuleGetFunction(Code, global Handle *function, Handle module, constant char *name);
int call_cuModuleUnload(Code, Handle module);
int call_cuMemAlloc_v2(Code, global Handle *address, size_t bytes);
int call_cuMemFree_v2(Code, Handle address);
int call_cuMemcpyAsync(Code, Handle to, Handle from, size_t bytes, Handle stream);
int call_cuLaunchKernel(Code, Handle function, uint x, uint y, uint z, uint width, uint height, uint depth,
                        uint shared_bytes, Handle stream, private Argument *private *arguments, size_t extra);

static global int device;
static global Handle context, stream;

static void leave_driver(void) {
    Handle popped;
    CALL(cuCtxPopCurrent_v2, &popped);
}

static bool enter_driver(void) {
    if (!library && !(library = dlopen("libcuda.so.1", RTLD_NOW)))
        return refuse("it needs NVIDIA's driver, and libcuda.so.1 cannot be loaded");
    bool is_open = context || TRY(cuInit, 0) && TRY(cuDeviceGet, &device, 0) &&
                                  TRY(cuDevicePrimaryCtxRetain, &context, device);
    if (!is_open || !TRY(cuCtxPushCurrent_v2, context)) return false;
    // With no flags, it waits for what the caller has put in the default stream.
    if (stream || TRY(cuStreamCreate, &stream, 0)) return true;
    leave_driver();
    return false;
}

static bool reenter_driver(void) { return context && CALL(cuCtxPushCurrent_v2, context) == 0; }

static void close_driver(void) {
    if (stream) CALL(cuStreamDestroy_v2, stream);
    leave_driver();
    CALL(cuDevicePrimaryCtxRelease_v2, device);
    context = stream = 0;
}

static bool finish(void) { return TRY(cuStreamSynchronize, stream); }

static bool load_program(global Handle *program, constant char *text) {
    return TRY(cuModuleLoadData, program, text);
}

static bool find_kernel(global Handle *kernel_, Handle program, constant char *name) {
    return TRY(cuModuleGetFunction, kernel_, program, name);
}

static bool allocate_memory(global Handle *memory, size_t bytes) { return TRY(cuMemAlloc_v2, memory, bytes); }
static void release_memory(Handle memory) { CALL(cuMemFree_v2, memory); }
static void release_program(Handle program) { CALL(cuModuleUnload, program); }
// A function belongs to its module.
static void release_kernel(Handle kernel_) {}

static bool write_memory(Handle to, global char *from, size_t bytes) {
    return TRY(cuMemcpyAsync, to, (Handle)from, bytes, stream) && finish();
}

static bool read_memory(global char *to, Handle from, size_t bytes) {
    return TRY(cuMemcpyAsync, (Handle)to, from, bytes, stream) && finish();
}

static private Argument *pass_buffer(private Argument *next, Handle memory, size_t lead, int element_bytes) {
    *next++ = (Argument){memory + lead, sizeof(Handle)};
    return next;
}

static bool launch(Handle kernel_, private Argument *arguments, int count, int3 groups, constant uint *size) {
    if (max(groups.y, groups.z) > MOST_BLOCKS_BEYOND_X)
        return refuse("CUDA takes at most 65535 blocks in each block loop but the innermost");
    private Argument *addresses[2 * MOST_OPERANDS];
    LOOP for (int at = 0; at < count; at++) addresses[at] = &arguments[at];
    return TRY(cuLaunchKernel, kernel_, groups.x, groups.y, groups.z, size[0], size[1], size[2], 0, stream,
               addresses, 0);
}
