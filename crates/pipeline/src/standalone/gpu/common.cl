// What the tables, the drivers and the calls share. `PIPELINE` is the pipeline's name, as a string.

#define RTLD_NOW 2

global void *dlopen(constant char *name, int flags);
Code dlsym(global void *library, constant char *name);
size_t strlen(const global char *text);
long write(int file, constant char *bytes, size_t count);

// An object of the driver's, or an address on the device. None is 0.
typedef ulong Handle;

typedef struct {
    // Its position among the arguments, or -1 for storage.
    int parameter;
    int element_bytes;
    bool is_output, on_host;
} Buffer;

// A kernel takes its buffers, and then its scalars.
typedef struct {
    int buffer;
    bool is_written;
    // 0 for a buffer.
    int scalar_bytes;
} Operand;

typedef struct {
    int program;
    constant char *name;
    uint group_size[3];
    int first_operand, operands;
} Kernel;

// The code for one kind of call counts its buffers and kernels from these.
typedef struct {
    int first_buffer, buffers, first_kernel;
} Version;

typedef struct {
    ulong value;
    size_t bytes;
} Argument;

static global void *global library;

NOINLINE static void say(const global char *text) {
    write(2, (constant char *)(size_t)text, strlen(text));
}

// Prints a line, and returns false.
NOINLINE static bool refuse(constant char *cause) {
    say(GLOBAL(PIPELINE ": "));
    say(GLOBAL(cause));
    say(GLOBAL("\n"));
    return false;
}

// Prints the driver's error, if it is one.
NOINLINE static bool succeeded(constant char *function, int error) {
    if (error == 0) return true;
    char number[16] = {[14] = '\n'};
    int first = 14;
    LOOP for (uint rest = abs(error); rest; rest /= 10) number[--first] = '0' + rest % 10;
    if (error < 0) number[--first] = '-';
    say(GLOBAL(PIPELINE ": "));
    say(GLOBAL(function));
    say(GLOBAL(" failed with the error "));
    say(GLOBAL(number + first));
    return false;
}

#define CALL(function, ...) call_##function(dlsym(library, #function), __VA_ARGS__)
#define TRY(function, ...) succeeded(#function, CALL(function, __VA_ARGS__))
