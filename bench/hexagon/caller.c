// Calls a pipeline's Hexagon object under qemu-hexagon: reads the input from standard input,
// and writes the output to standard output. It stands in for Halide's runtime, on one thread.
#include <stddef.h>
#include <stdint.h>

// The layouts in `HalideRuntime.h`, which needs a C library.
typedef struct { int32_t min, extent, stride, flags; } halide_dimension_t;
typedef struct {
    uint64_t device;
    void *interface;
    uint8_t *host;
    uint64_t flags;
    struct { uint8_t code, bits; uint16_t lanes; } type;
    int32_t dimensions;
    halide_dimension_t *dim;
    void *padding;
} halide_buffer_t;
typedef int (*halide_task_t)(void *context, int index, uint8_t *closure);

int filter(halide_buffer_t *input, halide_buffer_t *output);

static _Alignas(128) uint8_t in[IN_BYTES + 256], out[OUT_BYTES];
static _Alignas(128) uint8_t heap[64 << 20];
static size_t heap_used;

void *halide_malloc(void *context, size_t size) {
    heap_used += (size + 255) & -128;
    return heap + heap_used - ((size + 255) & -128);
}

void halide_free(void *context, void *block) { heap_used = (uint8_t *)block - heap; }

void *malloc(size_t size) { return halide_malloc(0, size); }
void free(void *block) { halide_free(0, block); }

void *memcpy(void *to, const void *from, size_t size) {
    for (size_t at = 0; at < size; at++) ((uint8_t *)to)[at] = ((const uint8_t *)from)[at];
    return to;
}

void *memset(void *to, int byte, size_t size) {
    for (size_t at = 0; at < size; at++) ((uint8_t *)to)[at] = byte;
    return to;
}

// What LLVM expects of the compiler's own library.
void __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void *to, const void *from, size_t size) {
    memcpy(to, from, size);
}

uint32_t __hexagon_udivsi3(uint32_t dividend, uint32_t divisor) {
    uint32_t quotient = 0;
    for (int bit = __builtin_clz(divisor); bit >= 0; bit--)
        if (dividend >= divisor << bit) dividend -= divisor << bit, quotient |= 1u << bit;
    return quotient;
}

int halide_do_par_for(void *context, halide_task_t task, int first, int count, uint8_t *closure) {
    for (int index = first; index < first + count; index++) task(context, index, closure);
    return 0;
}

int qurt_hvx_lock(int mode) { return 0; }
int qurt_hvx_unlock(void) { return 0; }

static int system_call(int number, int a, const void *b, int c) {
    register int r6 __asm__("r6") = number, r0 __asm__("r0") = a, r2 __asm__("r2") = c;
    register const void *r1 __asm__("r1") = b;
    __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r6), "r"(r1), "r"(r2) : "memory");
    return r0;
}

void _start(void) {
    enum { READ = 63, WRITE = 64, EXIT = 93 };
    static halide_dimension_t from[] = {IN_SHAPE}, to[] = {OUT_SHAPE};
    static halide_buffer_t input = {.host = in + 128, .type = {IN_TYPE}, .dimensions = IN_RANK, .dim = from};
    static halide_buffer_t output = {.host = out, .type = {OUT_TYPE}, .dimensions = OUT_RANK, .dim = to};
    system_call(READ, 0, input.host, IN_BYTES);
    int status = filter(&input, &output);
    system_call(WRITE, 1, out, sizeof out);
    system_call(EXIT, status, 0, 0);
}
