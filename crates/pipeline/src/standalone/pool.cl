// Threads that stay between parallel loops, on Linux and Android. Starting them for each loop
// would take longer than a small pipeline does.
//
// One loop at a time has the pool. It opens its job and rings the bell once for each helper. A helper
// counts itself in before it looks whether a job is open, so the loop can close the job and wait
// for the count to fall to 0. The helpers end when the program exits or this code is unloaded.

// Room for a `sem_t`, in a cache line of its own.
typedef struct __attribute__((aligned(64))) {
    char bytes[64];
} Semaphore;

int getpid(void);
int sched_yield(void);
int sem_init(global Semaphore *semaphore, int is_shared, uint value);
int sem_post(global Semaphore *semaphore);
int sem_trywait(global Semaphore *semaphore);
int sem_wait(global Semaphore *semaphore);

Code address_of_serve_pool(void);
Code address_of_end_pool(void);

enum { CLOSED, OPEN, ENDING };

static global struct {
    Semaphore bell;
    atomic_int is_taken;
    atomic_int state;
    atomic_int busy_helpers;
    // The process that the helpers belong to. The child of a fork has none of them.
    int process;
    global Job *job;
    int size;
    Thread helpers[MOST_THREADS];
} pool;

// The next loop often comes at once, so a helper listens for a while before it sleeps.
static void await_bell(void) {
    LOOP for (int tries = 0; tries < 400; tries++) {
        if (sem_trywait(&pool.bell) == 0) return;
        sched_yield();
    }
    sem_wait(&pool.bell);
}

NOINLINE static void ring_bell(int times) {
    LOOP while (times-- > 0) sem_post(&pool.bell);
}

global void *serve_pool(global void *unused) {
    int state;
    do {
        await_bell();
        atomic_fetch_add(&pool.busy_helpers, 1);
        state = atomic_load(&pool.state);
        if (state == OPEN) work(pool.job);
        atomic_fetch_sub(&pool.busy_helpers, 1);
    } while (state != ENDING);
    return NULL;
}

// It keeps the pool taken, so any later loop starts threads of its own.
void end_pool(global void *unused) {
    if (atomic_exchange(&pool.is_taken, 1) || pool.process != getpid()) return;
    atomic_store(&pool.state, ENDING);
    ring_bell(pool.size);
    LOOP for (int helper = 0; helper < pool.size; helper++) pthread_join(pool.helpers[helper], NULL);
}

// Starts helpers until there are `wanted`, or the system refuses.
static void grow_pool(int wanted) {
    int process = getpid();
    if (pool.process != process) {
        if (pool.process == 0) at_unload(address_of_end_pool());
        pool.process = process;
        pool.size = 0;
        atomic_store(&pool.busy_helpers, 0);
        sem_init(&pool.bell, 0, 0);
    }
    LOOP for (; pool.size < wanted; pool.size++)
        if (pthread_create(&pool.helpers[pool.size], NULL, address_of_serve_pool(), NULL) != 0) return;
}

// Does the whole job, unless another loop has the pool.
static bool run_in_pool(global Job *job, int helpers) {
    if (atomic_exchange(&pool.is_taken, 1)) return false;
    grow_pool(helpers);
    pool.job = job;
    atomic_store(&pool.state, OPEN);
    ring_bell(helpers);
    work(job);
    atomic_store(&pool.state, CLOSED);
    LOOP while (sem_trywait(&pool.bell) == 0) {}
    LOOP while (atomic_load(&pool.busy_helpers) != 0) sched_yield();
    atomic_store(&pool.is_taken, 0);
    return true;
}
