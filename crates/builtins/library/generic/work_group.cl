// Work-group functions, with those of cl_khr_work_group_uniform_arithmetic.

@ T: int uint long ulong *real; KIND: reduce scan_inclusive scan_exclusive;
  OP: add=${T.float}add mul=${T.float}mul min=${T.kind}min max=${T.kind}max
$T work_group_${KIND}_$OP($T x) = work_group.$KIND.${OP.value};

$T __ml_work_group_broadcast($T x, uint id) = work_group.broadcast;
$T work_group_broadcast($T x, size_t id) { return __ml_work_group_broadcast(x, (uint)id); }

$T work_group_broadcast($T x, size_t id_x, size_t id_y) {
    return work_group_broadcast(x, __ml_local_linear_id(id_x, id_y, 0));
}

$T work_group_broadcast($T x, size_t id_x, size_t id_y, size_t id_z) {
    return work_group_broadcast(x, __ml_local_linear_id(id_x, id_y, id_z));
}

@ T: int uint long ulong; KIND: reduce scan_inclusive scan_exclusive; OP: and or xor
$T work_group_${KIND}_$OP($T x) = work_group.$KIND.$OP;
int work_group_${KIND}_logical_$OP(int x) { return work_group_${KIND}_$OP(x != 0) & 1; }

@ F: all=min any=max
int work_group_$F(int predicate) { return work_group_reduce_${F.value}((uint)(predicate != 0)); }
