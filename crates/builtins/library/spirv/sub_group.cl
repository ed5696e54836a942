// The driver chooses the size of sub-groups, and which work-items are in each.

@ F: sub_group_local_id sub_group_id sub_group_size max_sub_group_size num_sub_groups
     enqueued_num_sub_groups
uint get_$F(void) = native.$F;

// The IR's collectives may be divergent, which takes SPIR-V 1.3 and an extension. These may not.
@ T: *number; KIND: reduce scan_inclusive scan_exclusive; OP: add min max; F: all=min any=max
$T sub_group_${KIND}_$OP($T x) = native.sub_group_${KIND}_${T.kind}$OP;
$T sub_group_broadcast($T x, uint id) = native.sub_group_broadcast;
int sub_group_$F(int predicate) { return sub_group_reduce_${F.value}((uint)(predicate != 0)); }
