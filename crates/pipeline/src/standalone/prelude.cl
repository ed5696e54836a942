// What all files of the runtime share. `runtime.rs` explains `call_` and `address_of_`.

#define NOINLINE __attribute__((noinline))
// These loops are short or wait for others, so unrolling would only make each object larger.
#define LOOP _Pragma("nounroll")
// The processors that run this have one address space.
#define GLOBAL(pointer) ((global void *)(size_t)(pointer))

#define MOST_THREADS 256

typedef global void *Code;
typedef private void *Closure;

int call_task(Code task, Closure closure, int index);
global void *malloc(size_t size);
void free(global void *block);
