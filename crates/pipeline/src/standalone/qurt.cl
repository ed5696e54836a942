// Threads on QuRT, the DSP's system. A loop has one for each HVX unit.

#undef MOST_THREADS
#define MOST_THREADS 16
#define HVX_MODE_128B 1

// A `qurt_thread_attr_t`, with room for the fields that later versions add.
typedef struct {
    char name[16];
    uchar tcb_partition, affinity;
    ushort priority;
    uchar asid, bus_priority;
    short timetest_id;
    uint stack_size;
    global void *stack;
    uint later[8];
} ThreadAttributes;

// It calls a task, whose result replaces `status`.
typedef struct {
    Code task;
    global void *closure;
    int argument;
    int status;
    uint id;
    global void *stack;
} Thread;

int qurt_hvx_get_units(void);
int qurt_hvx_lock(int mode);
int qurt_hvx_unlock(void);
int qurt_thread_create(private uint *id, private ThreadAttributes *attributes, Code start, private Thread *argument);
void qurt_thread_exit(int status);
uint qurt_thread_get_id(void);
int qurt_thread_get_priority(uint id);
int qurt_thread_join(uint id, private int *status);

Code address_of_run_thread(void);
Code address_of_help(void);

// The compiler raises this if the object's frames need more: see `abi::THREAD_STACK_BYTES`.
global volatile uint thread_stack_bytes = 1 << 20;

// The second byte counts the units of 128 bytes.
static int thread_count(void) { return qurt_hvx_get_units() >> 8 & 255; }

void run_thread(private Thread *thread) {
    if (qurt_hvx_lock(HVX_MODE_128B) == 0) {
        thread->status = call_task(thread->task, (Closure)(size_t)thread->closure, thread->argument);
        qurt_hvx_unlock();
    }
    qurt_thread_exit(0);
}

NOINLINE static bool start(private Thread *thread) {
    uint stack_size = thread_stack_bytes;
    thread->stack = malloc(stack_size);
    if (!thread->stack) return false;
    ThreadAttributes attributes = {
        .name = "manylane",
        .priority = qurt_thread_get_priority(qurt_thread_get_id()),
        .bus_priority = 255,
        .timetest_id = -2,
        .stack_size = stack_size,
        .stack = thread->stack,
    };
    if (qurt_thread_create(&thread->id, &attributes, address_of_run_thread(), thread) == 0) return true;
    free(thread->stack);
    return false;
}

// The thread may be waiting for a unit, so this one gives up its own meanwhile.
NOINLINE static void join(private Thread *thread) {
    bool had_unit = qurt_hvx_unlock() == 0;
    int exit_status;
    qurt_thread_join(thread->id, &exit_status);
    free(thread->stack);
    if (had_unit) qurt_hvx_lock(HVX_MODE_128B);
}

int help(global Job *job, int unused) {
    work(job);
    return 0;
}

static bool start_helper(private Thread *thread, global Job *job) {
    *thread = (Thread){address_of_help(), job};
    return start(thread);
}

// There is no pool, since a thread that stayed would keep its HVX unit.
static bool run_in_pool(global Job *job, int helpers) { return false; }

// FastRPC's threads have 16 KiB of stack, and the vectors that a stencil spills can take far more.
// This runs a task on a thread with enough, and returns its result, or `if_refused` if it cannot.
NOINLINE int on_own_stack(Code task, global void *closure, int argument, int if_refused) {
    Thread thread = {task, closure, argument, if_refused};
    if (start(&thread)) join(&thread);
    return thread.status;
}
