// The host's side of a call, in an object that is linked with Qualcomm's `libcdsprpc.so`.
// `PIPELINE` is the pipeline's name, as a string.

// From FastRPC's `remote.h` and `rpcmem.h`.
#define CDSP_DOMAIN_ID 3
#define DSPRPC_CONTROL_UNSIGNED_MODULE 2
#define RPCMEM_HEAP_ID_SYSTEM 25
#define RPCMEM_FLAG_CACHED 1

#define LOCK_EX 2
#define LOCK_UN 8

typedef struct {
    int domain, enable;
} UnsignedModule;

int remote_handle_open(constant char *name, global uint *handle);
int remote_handle_invoke(uint handle, uint scalars, private void *buffers);

// Older phones' libraries lack these, so they are looked up.
int call_remote_session_control(Code function, uint request, private void *data, uint size);
global void *call_rpcmem_alloc(Code function, int heap, uint flags, int size);
void call_rpcmem_free(Code function, global void *block);

Code dlsym(global void *library, constant char *name);
int fclose(global void *file);
int fileno(global void *file);
int flock(int descriptor, int operation);
global void *fopen(const global char *path, constant char *mode);
long write(int file, constant char *bytes, size_t count);

static global uint handle;
static global atomic_int is_open;

// Prints FastRPC's error, if it is one, and returns it.
NOINLINE static int reported(int error) {
    if (error == 0) return 0;
    char line[] = PIPELINE ": FastRPC failed with the error 0x00000000\n";
    LOOP for (int digit = 0; digit < 8; digit++)
        line[sizeof line - 3 - digit] = "0123456789abcdef"[error >> 4 * digit & 15];
    write(2, (constant char *)(size_t)line, sizeof line - 1);
    return error;
}

// FastRPC lets one thread at a time open a library. Pipelines share no variable, so they lock a file
// that each process has of its own. The child of a fork therefore finds its lock free.
static global void *lock_process(void) {
    global void *file = fopen(GLOBAL("/proc/self/cmdline"), "re");
    // A signal ends the wait early.
    LOOP for (int tries = 0; file && tries < 1000 && flock(fileno(file), LOCK_EX) != 0; tries++) {}
    return file;
}

// Closing would not do, since the child of a fork may have the file open too.
static void unlock_process(global void *file) {
    flock(fileno(file), LOCK_UN);
    fclose(file);
}

// Opens the DSP's library, which stays open.
static int open_library(void) {
    global void *lock = lock_process();
    int error = 0;
    if (!atomic_load(&is_open)) {
        // Only the unsigned domain loads code that Qualcomm has not signed. The request fails if the
        // phone has none or the program is in the signed one, and the library may then open all the same.
        Code control = dlsym(NULL, "remote_session_control");
        UnsignedModule request = {CDSP_DOMAIN_ID, 1};
        if (control) call_remote_session_control(control, DSPRPC_CONTROL_UNSIGNED_MODULE, &request, sizeof request);
        error = remote_handle_open(PIPELINE, &handle);
        atomic_store(&is_open, error == 0);
    }
    if (lock) unlock_process(lock);
    return error;
}

NOINLINE int offload(uint scalars, private void *buffers) {
    int error = atomic_load(&is_open) ? 0 : open_library();
    return reported(error ? error : remote_handle_invoke(handle, scalars, buffers));
}

// FastRPC maps memory from `rpcmem_alloc`, and copies any other.
NOINLINE global void *allocate_shared(size_t size) {
    Code allocate = dlsym(NULL, "rpcmem_alloc");
    if (!allocate) return malloc(size);
    return size > INT_MAX ? NULL : call_rpcmem_alloc(allocate, RPCMEM_HEAP_ID_SYSTEM, RPCMEM_FLAG_CACHED, size);
}

NOINLINE void free_shared(global void *block) {
    Code release = dlsym(NULL, "rpcmem_free");
    if (release) call_rpcmem_free(release, block);
    else free(block);
}
