// Serves the requests of one call, and keeps each buffer in step on the host and the device.
//
// A call has the lock from `begin_gpu` to `end_gpu`, since all calls share one queue anyway.

int getpid(void);
int pthread_mutex_lock(global void *mutex);
int pthread_mutex_trylock(global void *mutex);
int pthread_mutex_unlock(global void *mutex);
global void *memcpy(global void *to, const global void *from, size_t bytes);

Code address_of_end_device(void);

typedef struct {
    int min, extent, stride, flags;
} Dimension;

// `halide_buffer_t`
typedef struct {
    Handle device;
    global void *interface;
    global char *host;
    ulong flags;
    uint type;
    int dimensions;
    global Dimension *dim;
} HalideBuffer;

// Device memory, which stays from one call to the next.
typedef struct {
    Handle memory;
    size_t bytes;
    bool is_taken, served_this_call;
} Block;

typedef enum { NEITHER, HOST, DEVICE } Newer;

typedef struct {
    // The lowest byte on the host. Null if the buffer is only on the device.
    global char *start;
    size_t bytes;
    // The bytes before the element that offsets count from.
    size_t lead;
    // Present if there are gaps between the elements, which are not ours to write.
    global HalideBuffer *sparse;
    Handle memory;
    global Block *block;
    Newer newer;
} Mirror;

// Zeros are an unlocked `pthread_mutex_t`, in glibc and in Bionic.
static global ulong lock[8];
static global atomic_int process;
static global Handle programs[PROGRAM_COUNT], kernels[KERNEL_COUNT];
static global Block blocks[MOST_BUFFERS];
static global Mirror mirrors[MOST_BUFFERS];
static constant Version *global version;
static global bool has_loaded;

static void free_block(global Block *block) {
    if (block->memory) release_memory(block->memory);
    block->memory = block->bytes = 0;
}

// There is a place for each buffer, so one is always free.
static bool take_block(global Mirror *mirror) {
    size_t bytes = max(mirror->bytes, (size_t)1);
    global Block *chosen = NULL;
    LOOP for (global Block *block = blocks; block < blocks + MOST_BUFFERS; block++) {
        if (block->is_taken) continue;
        bool fits = block->bytes - bytes < bytes;
        if (fits || !chosen || !block->memory) chosen = block;
        if (fits) break;
    }
    if (chosen->bytes - bytes >= bytes) {
        if (chosen->memory && !finish()) return false;
        free_block(chosen);
        if (!allocate_memory(&chosen->memory, bytes)) return false;
        chosen->bytes = bytes;
    }
    chosen->is_taken = chosen->served_this_call = true;
    mirror->block = chosen;
    mirror->memory = chosen->memory;
    return true;
}

static void release(global Mirror *mirror) {
    if (mirror->block) mirror->block->is_taken = false;
    *mirror = (Mirror){0};
}

static bool upload(global Mirror *mirror) {
    if (!mirror->memory && !take_block(mirror)) return false;
    if (mirror->newer != HOST) return true;
    mirror->newer = NEITHER;
    return !mirror->bytes || write_memory(mirror->memory, mirror->start, mirror->bytes);
}

// Copies a buffer's elements from an array that is laid out as it is.
static void copy_elements(global HalideBuffer *buffer, global char *origin, size_t element_bytes) {
    size_t run = element_bytes, runs = 1;
    int first = buffer->dim[0].stride == 1;
    if (first) run *= buffer->dim[0].extent;
    LOOP for (int at = first; at < buffer->dimensions; at++) runs *= buffer->dim[at].extent;
    LOOP for (size_t number = 0; number < runs; number++) {
        long offset = 0, rest = number;
        LOOP for (int at = first; at < buffer->dimensions; at++) {
            offset += rest % buffer->dim[at].extent * buffer->dim[at].stride * element_bytes;
            rest /= buffer->dim[at].extent;
        }
        memcpy(buffer->host + offset, origin + offset, run);
    }
}

static bool download(int number) {
    global Mirror *mirror = &mirrors[number];
    if (mirror->newer != DEVICE || !mirror->start || !mirror->bytes) return true;
    mirror->newer = NEITHER;
    if (!mirror->sparse) return read_memory(mirror->start, mirror->memory, mirror->bytes);
    global char *whole = malloc(mirror->bytes);
    if (!whole) return refuse("there is not enough memory to fetch an output that has gaps");
    bool is_read = read_memory(whole, mirror->memory, mirror->bytes);
    int element_bytes = BUFFERS[version->first_buffer + number].element_bytes;
    if (is_read) copy_elements(mirror->sparse, whole + mirror->lead, element_bytes);
    free(whole);
    return is_read;
}

// An output is replaced whole, so neither side has anything to keep.
static Mirror mirror_of(global HalideBuffer *buffer, constant Buffer *described) {
    long lowest = 0, highest = 0, elements = 1;
    LOOP for (int at = 0; at < buffer->dimensions; at++) {
        long reach = (buffer->dim[at].extent - 1l) * buffer->dim[at].stride;
        lowest += min(reach, 0l);
        highest += max(reach, 0l);
        elements *= buffer->dim[at].extent;
    }
    if (elements == 0) return (Mirror){0};
    long span = highest - lowest + 1;
    Mirror mirror = {.bytes = span * described->element_bytes, .lead = -lowest * described->element_bytes};
    if (!buffer->host) {
        mirror.memory = buffer->device - mirror.lead;
        return mirror;
    }
    mirror.start = buffer->host - mirror.lead;
    mirror.sparse = span != elements ? buffer : NULL;
    mirror.newer = described->is_output ? NEITHER : HOST;
    return mirror;
}

// Returns 0 with the lock, or else Halide's code for what is wrong.
NOINLINE int begin_gpu(int number, global HalideBuffer *global *arguments) {
    int first = 0;
    if (!atomic_compare_exchange_strong(&process, &first, getpid()) && first != getpid()) {
        refuse("the child of a fork cannot use a GPU that its parent has used");
        return DEVICE_FAILED;
    }
    pthread_mutex_lock(lock);
    version = &VERSIONS[number];
    int error = 0;
    LOOP for (int at = 0; at < version->buffers && !error; at++) {
        constant Buffer *described = &BUFFERS[version->first_buffer + at];
        mirrors[at] = (Mirror){0};
        if (described->parameter < 0) continue;
        mirrors[at] = mirror_of(arguments[described->parameter], described);
        if (described->on_host && mirrors[at].memory) {
            refuse("a stage on the host uses a buffer that is only on the GPU");
            error = HOST_IS_NULL;
        }
    }
    if (!error && !enter_driver()) error = DEVICE_FAILED;
    if (error) pthread_mutex_unlock(lock);
    return error;
}

static bool run_kernel(int number, private ulong *words) {
    int3 groups = (int3)(words[0], words[1], words[2]);
    if (any(groups <= 0)) return true;
    constant Kernel *described = &KERNELS[number];
    if (!kernels[number]) {
        has_loaded = true;
        global Handle *program = &programs[described->program];
        if (!*program && !load_program(program, PROGRAMS[described->program])) return false;
        if (!find_kernel(&kernels[number], *program, described->name)) return false;
    }
    Argument arguments[2 * MOST_OPERANDS];
    private Argument *next = arguments;
    private ulong *scalar = words + 3;
    LOOP for (int at = 0; at < described->operands; at++) {
        constant Operand *operand = &OPERANDS[described->first_operand + at];
        if (operand->scalar_bytes) {
            *next++ = (Argument){*scalar++, operand->scalar_bytes};
            continue;
        }
        global Mirror *mirror = &mirrors[operand->buffer];
        if (!upload(mirror)) return false;
        if (operand->is_written) mirror->newer = DEVICE;
        int element_bytes = BUFFERS[version->first_buffer + operand->buffer].element_bytes;
        next = pass_buffer(next, mirror->memory, mirror->lead, element_bytes);
    }
    return launch(kernels[number], arguments, next - arguments, groups, described->group_size);
}

NOINLINE int gpu(int request, int number, private ulong *words, int count) {
    if (request == REQUEST_LAUNCH) return !run_kernel(version->first_kernel + number, words);
    global Mirror *mirror = &mirrors[number];
    if (request == REQUEST_ATTACH || request == REQUEST_RELEASE) {
        release(mirror);
        if (request == REQUEST_RELEASE) return 0;
        mirror->bytes = words[0] * BUFFERS[version->first_buffer + number].element_bytes;
        mirror->start = GLOBAL(words[1]);
        return 0;
    }
    if (!download(number)) return 1;
    if (request == REQUEST_WRITE) mirror->newer = HOST;
    return 0;
}

// Fetches the outputs if the pipeline's `status` is 0, and unlocks. Returns 0 or Halide's code.
NOINLINE int end_gpu(int status) {
    bool is_whole = true;
    LOOP for (int at = 0; at < version->buffers; at++) {
        if (status == 0 && is_whole) is_whole = download(at);
        release(&mirrors[at]);
    }
    is_whole = finish() && is_whole;
    LOOP for (global Block *block = blocks; block < blocks + MOST_BUFFERS; block++) {
        if (!block->served_this_call) free_block(block);
        block->served_this_call = false;
    }
    // Again after each build, so that this comes before the destructors of the driver's compiler.
    if (has_loaded) at_unload(address_of_end_device());
    has_loaded = false;
    leave_driver();
    pthread_mutex_unlock(lock);
    return is_whole ? 0 : DEVICE_FAILED;
}

// A later call opens the device again.
void end_device(global void *unused) {
    if (atomic_load(&process) != getpid() || pthread_mutex_trylock(lock) != 0) return;
    if (reenter_driver()) {
        LOOP for (int at = 0; at < MOST_BUFFERS; at++) free_block(&blocks[at]);
        LOOP for (int at = 0; at < KERNEL_COUNT; at++) {
            if (kernels[at]) release_kernel(kernels[at]);
            kernels[at] = 0;
        }
        LOOP for (int at = 0; at < PROGRAM_COUNT; at++) {
            if (programs[at]) release_program(programs[at]);
            programs[at] = 0;
        }
        close_driver();
    }
    pthread_mutex_unlock(lock);
}
