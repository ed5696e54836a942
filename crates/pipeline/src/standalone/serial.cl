// The parallel loop, on a system with no threads.

NOINLINE int parallel_for(Code task, Closure closure, int count) {
    int status = 0;
    for (int index = 0; index < count && status == 0; index++) status = call_task(task, closure, index);
    return status;
}
