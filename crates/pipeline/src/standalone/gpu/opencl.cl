// An installed OpenCL driver, through the loader whose name is `LOADER`. Programs are OpenCL C.

// From Khronos's `cl.h`.
#define CL_PLATFORM_NAME 0x902
#define CL_DEVICE_TYPE 0x1000
#define CL_DEVICE_SINGLE_FP_CONFIG 0x101b
#define CL_DEVICE_NAME 0x102b
#define CL_PROGRAM_BUILD_LOG 0x1183
#define CL_DEVICE_TYPE_GPU 4
#define CL_DEVICE_TYPE_ALL 0xffffffff
#define CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT 0x80
#define CL_MEM_READ_WRITE 1

#define MOST_LISTED 32
#define NAME_BYTES 256

global char *getenv(constant char *name);
global char *strcasestr(const global char *text, const global char *part);

// Each `size_t` after the last named parameter is a count or a pointer that is not used.
int call_clGetPlatformIDs(Code, uint room, private Handle *platforms, private uint *count);
int call_clGetPlatformInfo(Code, Handle platform, uint what, size_t room, global void *value, size_t);
int call_clGetDeviceIDs(Code, Handle platform, ulong type, uint room, private Handle *devices, private uint *count);
int call_clGetDeviceInfo(Code, Handle device, uint what, size_t room, global void *value, size_t);
Handle call_clCreateContext(Code, size_t properties, uint count, global Handle *devices, size_t notify,
                            size_t data, private int *error);
Handle call_clCreateCommandQueue(Code, Handle context, Handle device, ulong properties, private int *error);
Handle call_clCreateProgramWithSource(Code, Handle context, uint count, constant char *private *texts,
                                      size_t lengths, private int *error);
int call_clBuildProgram(Code, Handle program, uint count, global Handle *devices, constant char *options,
                        size_t, size_t);
int call_clGetProgramBuildInfo(Code, Handle program, Handle device, uint what, size_t room, global void *value,
                               private size_t *bytes);
Handle call_clCreateKernel(Code, Handle program, constant char *name, private int *error);
Handle call_clCreateBuffer(Code, Handle context, ulong flags, size_t bytes, size_t host, private int *error);
int call_clEnqueueWriteBuffer(Code, Handle queue, Handle memory, uint waits, size_t offset, size_t bytes,
                              global void *from, uint events, size_t, size_t);
int call_clEnqueueReadBuffer(Code, Handle queue, Handle memory, uint waits, size_t offset, size_t bytes,
                             global void *to, uint events, size_t, size_t);
int call_clSetKernelArg(Code, Handle kernel_, uint position, size_t bytes, private void *value);
int call_clEnqueueNDRangeKernel(Code, Handle queue, Handle kernel_, uint dimensions, size_t offsets,
                                private size_t *items, private size_t *group, uint events, size_t, size_t);
int call_clFinish(Code, Handle queue);
int call_clReleaseMemObject(Code, Handle memory);
int call_clReleaseKernel(Code, Handle kernel_);
int call_clReleaseProgram(Code, Handle program);
int call_clReleaseCommandQueue(Code, Handle queue);
int call_clReleaseContext(Code, Handle context);

// For the functions that return an object, and take the address of their error last.
#define MAKE(object, function, ...) (object = CALL(function, __VA_ARGS__, &error), succeeded(#function, error))

static global Handle device, context, queue;

static ulong bits_of(Handle candidate, uint what) {
    ulong bits = 0;
    CALL(clGetDeviceInfo, candidate, what, sizeof bits, GLOBAL(&bits), 0);
    return bits;
}

static bool is_wanted(Handle platform, Handle candidate) {
    char storage[2 * NAME_BYTES + 2] = {0};
    global char *name = GLOBAL(storage);
    CALL(clGetPlatformInfo, platform, CL_PLATFORM_NAME, NAME_BYTES, name, 0);
    global char *end = name + strlen(name);
    *end++ = ':';
    *end++ = ' ';
    CALL(clGetDeviceInfo, candidate, CL_DEVICE_NAME, NAME_BYTES, end, 0);
    global char *wanted = getenv("MANYLANE_OPENCL_DEVICE");
    return !wanted || strcasestr(name, wanted);
}

// The first GPU, or else the first device, of those that are wanted.
static Handle choose_device(void) {
    Handle platforms[MOST_LISTED], devices[MOST_LISTED], first = 0;
    uint platform_count = 0;
    CALL(clGetPlatformIDs, MOST_LISTED, platforms, &platform_count);
    LOOP for (int platform = 0; platform < min(platform_count, (uint)MOST_LISTED); platform++) {
        uint count = 0;
        CALL(clGetDeviceIDs, platforms[platform], CL_DEVICE_TYPE_ALL, MOST_LISTED, devices, &count);
        LOOP for (int at = 0; at < min(count, (uint)MOST_LISTED); at++) {
            if (!is_wanted(platforms[platform], devices[at])) continue;
            if (bits_of(devices[at], CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) return devices[at];
            if (!first) first = devices[at];
        }
    }
    return first;
}

static bool enter_driver(void) {
    if (!library && !(library = dlopen(LOADER, RTLD_NOW)))
        return refuse("it needs an OpenCL driver, and " LOADER " cannot be loaded");
    if (!device && !(device = choose_device()))
        return refuse("there is no OpenCL device, or MANYLANE_OPENCL_DEVICE matches none");
    int error;
    return (context || MAKE(context, clCreateContext, 0, 1, &device, 0, 0)) &&
           (queue || MAKE(queue, clCreateCommandQueue, context, device, 0));
}

static bool reenter_driver(void) { return context != 0; }
static void leave_driver(void) {}

static void close_driver(void) {
    if (queue) CALL(clReleaseCommandQueue, queue);
    CALL(clReleaseContext, context);
    context = queue = 0;
}

static bool finish(void) { return TRY(clFinish, queue); }
static void release_memory(Handle memory) { CALL(clReleaseMemObject, memory); }
static void release_program(Handle program) { CALL(clReleaseProgram, program); }
static void release_kernel(Handle kernel_) { CALL(clReleaseKernel, kernel_); }

static void say_build_log(Handle program) {
    size_t bytes = 0;
    CALL(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    global char *log = bytes ? malloc(bytes) : NULL;
    if (log && CALL(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_LOG, bytes, log, &bytes) == 0) say(log);
    free(log);
}

static bool load_program(global Handle *built, constant char *text) {
    int error;
    Handle program;
    if (!MAKE(program, clCreateProgramWithSource, context, 1, &text, 0)) return false;
    constant char *options = "-w";
    if (bits_of(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT)
        options = "-w -cl-fp32-correctly-rounded-divide-sqrt";
    if (!TRY(clBuildProgram, program, 1, &device, options, 0, 0)) {
        say_build_log(program);
        release_program(program);
        return false;
    }
    *built = program;
    return true;
}

static bool find_kernel(global Handle *kernel_, Handle program, constant char *name) {
    int error;
    return MAKE(*kernel_, clCreateKernel, program, name);
}

static bool allocate_memory(global Handle *memory, size_t bytes) {
    int error;
    return MAKE(*memory, clCreateBuffer, context, CL_MEM_READ_WRITE, bytes, 0);
}

static bool write_memory(Handle to, global char *from, size_t bytes) {
    return TRY(clEnqueueWriteBuffer, queue, to, true, 0, bytes, from, 0, 0, 0);
}

static bool read_memory(global char *to, Handle from, size_t bytes) {
    return TRY(clEnqueueReadBuffer, queue, from, true, 0, bytes, to, 0, 0, 0);
}

// See `Kernels::source`.
static private Argument *pass_buffer(private Argument *next, Handle memory, size_t lead, int element_bytes) {
    *next++ = (Argument){memory, sizeof(Handle)};
    *next++ = (Argument){lead / element_bytes, sizeof(int)};
    return next;
}

static bool launch(Handle kernel_, private Argument *arguments, int count, int3 groups, constant uint *size) {
    LOOP for (int at = 0; at < count; at++)
        if (!TRY(clSetKernelArg, kernel_, at, arguments[at].bytes, &arguments[at].value)) return false;
    size_t group[3] = {size[0], size[1], size[2]};
    size_t items[3] = {groups.x * group[0], groups.y * group[1], groups.z * group[2]};
    return TRY(clEnqueueNDRangeKernel, queue, kernel_, 3, 0, items, group, 0, 0, 0);
}
