// One parallel loop, as its threads share it. The system's file comes next, and then `threads.cl`.

typedef struct {
    Code task;
    Closure closure;
    int count;
    // A thread takes this many halvings of the tasks that are left.
    int halvings;
    atomic_int next;
    // That of a task that failed.
    atomic_int status;
} Job;

// Neighbouring tasks share cache lines, so a thread takes several in a row.
NOINLINE static global void *work(global Job *job) {
    for (;;) {
        int left = job->count - atomic_load_explicit(&job->next, memory_order_relaxed);
        int length = max(left >> job->halvings, 1);
        int first = atomic_fetch_add_explicit(&job->next, length, memory_order_relaxed);
        if (first >= job->count) return NULL;
        LOOP for (int index = first; index < min(first + length, job->count); index++) {
            int status = call_task(job->task, job->closure, index);
            if (status != 0) {
                atomic_store(&job->status, status);
                return NULL;
            }
        }
    }
}
