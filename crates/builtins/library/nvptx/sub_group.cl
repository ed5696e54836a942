// A warp's threads may have parted. A whole sub-group must reach each of these functions, and the
// compiler is told so, because it may then wait for all of the warp.

void __ml_expect_whole_sub_group(void) = native.whole_sub_group;

@ T: *number; F: reduce scan_inclusive scan_exclusive; OP: add min max; VOTE: all any
$T sub_group_${F}_$OP($T x) {
    __ml_expect_whole_sub_group();
    return sub_group_non_uniform_${F}_$OP(x);
}

$T sub_group_broadcast($T x, uint id) {
    __ml_expect_whole_sub_group();
    return sub_group_non_uniform_broadcast(x, id);
}

int sub_group_$VOTE(int predicate) {
    __ml_expect_whole_sub_group();
    return sub_group_non_uniform_$VOTE(predicate);
}
