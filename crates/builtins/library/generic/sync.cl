// Barriers, fences, asynchronous copies and address-space queries.

@ S: work_group sub_group
void __ml_${S}_barrier(void) = barrier.$S;
void ${S}_barrier(cl_mem_fence_flags flags) { __ml_${S}_barrier(); }
void barrier(cl_mem_fence_flags flags) { __ml_work_group_barrier(); }

void ${S}_barrier(cl_mem_fence_flags flags, memory_scope scope) {
    bool reaches_further = scope == memory_scope_device || scope == memory_scope_all_devices;
#if S: sub_group
    reaches_further |= scope == memory_scope_work_group;
#endif
    if (reaches_further)
        atomic_work_item_fence(flags, memory_order_release, scope);
    __ml_${S}_barrier();
    if (reaches_further)
        atomic_work_item_fence(flags, memory_order_acquire, scope);
}

@ ORDER: acq_rel seq_cst; S: work_group device system
void __ml_fence_${ORDER}_$S(void) = fence.$ORDER.$S;

void __ml_fence_$ORDER(memory_scope scope) {
    if (scope == memory_scope_all_devices)
        __ml_fence_${ORDER}_system();
    else if (scope == memory_scope_device)
        __ml_fence_${ORDER}_device();
    else
        __ml_fence_${ORDER}_work_group();
}

void atomic_work_item_fence(cl_mem_fence_flags flags, memory_order order, memory_scope scope) {
    if (order == memory_order_seq_cst)
        __ml_fence_seq_cst(scope);
    else if (order != memory_order_relaxed)
        __ml_fence_acq_rel(scope);
}

// Programs older than memory scopes publish results to other groups with these.
@ F: mem_fence read_mem_fence write_mem_fence
void $F(cl_mem_fence_flags flags) {
    __ml_fence_acq_rel(flags & CLK_GLOBAL_MEM_FENCE ? memory_scope_device : memory_scope_work_group);
}

// The work-items share the copy, so waiting for it is a barrier. Three lanes are copied as four.
@ T: *number; N: 1= 2=2 3=4 4=4 8=8 16=16; TO: local=global global=local
event_t async_work_group_strided_copy(
    $TO $V *to, const ${TO.value} $V *from, size_t count, size_t stride, event_t event) {
    $TO $T${N.value} *destination = ($TO $T${N.value} *)to;
    const ${TO.value} $T${N.value} *source = (const ${TO.value} $T${N.value} *)from;
    size_t lane = get_local_linear_id();
    for (size_t first = 0; first < count; first += __ml_total_local_size()) {
        size_t i = first + lane;
        if (i < count)
#if TO: local
            destination[i] = source[i * stride];
#else
            destination[i * stride] = source[i];
#endif
    }
    return event;
}

event_t async_work_group_copy($TO $V *to, const ${TO.value} $V *from, size_t count, event_t event) {
    return async_work_group_strided_copy(to, from, count, 1, event);
}

@ A: private generic
void wait_group_events(int count, $A void *events) { __ml_work_group_barrier(); }

// A hint, which the hardware's own prefetching serves better than one instruction a work-item.
void prefetch(const global void *p, size_t count) {}

@ A: global local private
bool __ml_points_into_$A(const generic void *p) = points_into.$A;
$A void *__ml_to_$A(const generic void *p) = space;

$A void *to_$A(const generic void *p) {
    return __ml_points_into_$A(p) ? ($A void *)__ml_to_$A(p) : 0;
}

cl_mem_fence_flags get_fence(const generic void *p) {
    return __ml_points_into_local(p) ? CLK_LOCAL_MEM_FENCE : CLK_GLOBAL_MEM_FENCE;
}
