// The parallel loop. Unless the system's pool takes the job, its threads live for this one loop, so
// any thread may call a pipeline at any time.

NOINLINE int parallel_for(Code task, Closure closure, int count) {
    int wanted = min(min(thread_count(), count), MOST_THREADS);
    Job storage;
    global Job *job = GLOBAL(&storage);
    job->task = task;
    job->closure = closure;
    job->count = count;
    job->halvings = 32 - clz(max(wanted, 1));
    atomic_init(&job->next, 0);
    atomic_init(&job->status, 0);
    if (!run_in_pool(job, wanted - 1)) {
        Thread helpers[MOST_THREADS];
        int started = 0;
        LOOP while (started < wanted - 1 && start_helper(&helpers[started], job)) started++;
        work(job);
        LOOP while (started > 0) join(&helpers[--started]);
    }
    return atomic_load(&job->status);
}
