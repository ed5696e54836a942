// Sub-group functions and their Khronos extensions. A collective acts on the work-items that reach
// it together, so the uniform and non-uniform functions are the same.

uint __ml_capacity(void) = sub_group_capacity;
ulong __ml_ballot(bool vote) = sub_group.ballot;
void __ml_expect_whole_sub_group(void) {}

uint get_sub_group_local_id(void) { return (uint)get_local_linear_id() & (__ml_capacity() - 1); }
uint get_sub_group_id(void) { return (uint)get_local_linear_id() >> ctz(__ml_capacity()); }

uint get_sub_group_size(void) {
    return min(__ml_capacity(), __ml_total_local_size() - get_sub_group_id() * __ml_capacity());
}

uint get_max_sub_group_size(void) = sub_group_capacity;

@ F: num_sub_groups=local_size enqueued_num_sub_groups=enqueued_local_size
uint get_$F(void) { return (__ml_total_${F.value}() + __ml_capacity() - 1) >> ctz(__ml_capacity()); }

// Votes

@ G: sub_group sub_group_non_uniform
int ${G}_all(int predicate) { return __ml_ballot(predicate == 0) == 0; }
int ${G}_any(int predicate) { return __ml_ballot(predicate != 0) != 0; }

uint __ml_first_active(void) { return ctz(__ml_ballot(1)); }
int sub_group_elect(void) { return get_sub_group_local_id() == __ml_first_active(); }

@ T: *number
int sub_group_non_uniform_all_equal($T x) {
    return sub_group_non_uniform_all(x == sub_group_broadcast_first(x));
}

// Broadcasts and shuffles

@ T: *number; N: *vector; G: sub_group sub_group_non_uniform; F: xor=^ up=- down=+
$T ${G}_broadcast($T x, uint id) = sub_group.broadcast;
$V ${G}_broadcast($V x, uint id) = lanes;
$T sub_group_shuffle($T x, uint id) = sub_group.shuffle;

$T sub_group_broadcast_first($T x) {
    return sub_group_non_uniform_broadcast(x, __ml_first_active());
}

$T sub_group_shuffle_$F($T x, uint by) {
    return sub_group_shuffle(x, get_sub_group_local_id() ${F.value} by);
}

$T sub_group_rotate($T x, int by) {
    return sub_group_clustered_rotate(x, by, get_max_sub_group_size());
}

$T sub_group_clustered_rotate($T x, int by, uint size) {
    uint id = get_sub_group_local_id();
    int step = by % (int)size + (int)size;
    return sub_group_shuffle(x, id - id % size + (id + step) % size);
}

// Ballots, of which only the low 64 bits are ever set

@
uint4 __ml_to_ballot(ulong bits) { return (uint4)((uint)bits, (uint)(bits >> 32), 0u, 0u); }
ulong __ml_bits_below(uint count) { return count < 64 ? (1ul << count) - 1 : ~0ul; }

ulong __ml_ballot_below(uint4 ballot, uint count) {
    return upsample(ballot.y, ballot.x) & __ml_bits_below(count);
}

uint4 sub_group_ballot(int predicate) { return __ml_to_ballot(__ml_ballot(predicate != 0)); }

int sub_group_ballot_bit_extract(uint4 ballot, uint id) {
    return upsample(ballot.y, ballot.x) >> id & 1;
}

int sub_group_inverse_ballot(uint4 ballot) {
    return sub_group_ballot_bit_extract(ballot, get_sub_group_local_id());
}

uint sub_group_ballot_bit_count(uint4 ballot) {
    return popcount(__ml_ballot_below(ballot, get_max_sub_group_size()));
}

uint sub_group_ballot_inclusive_scan(uint4 ballot) {
    return popcount(__ml_ballot_below(ballot, get_sub_group_local_id() + 1));
}

uint sub_group_ballot_exclusive_scan(uint4 ballot) {
    return popcount(__ml_ballot_below(ballot, get_sub_group_local_id()));
}

uint sub_group_ballot_find_lsb(uint4 ballot) {
    return ctz(__ml_ballot_below(ballot, get_max_sub_group_size()));
}

uint sub_group_ballot_find_msb(uint4 ballot) {
    return 63 - clz(__ml_ballot_below(ballot, get_max_sub_group_size()));
}

@ F: eq=own ge=~below gt=~(below|own) le=(below|own) lt=below
uint4 get_sub_group_${F}_mask(void) {
    ulong own = 1ul << get_sub_group_local_id(), below = own - 1;
    return __ml_to_ballot(${F.value} & __ml_bits_below(get_max_sub_group_size()));
}

// Reductions and scans

@ T: *number; G: sub_group sub_group_non_uniform; KIND: reduce scan_inclusive scan_exclusive;
  OP: add=${T.float}add min=${T.kind}min max=${T.kind}max
$T ${G}_${KIND}_$OP($T x) = sub_group.$KIND.${OP.value};
$T sub_group_non_uniform_${KIND}_mul($T x) = sub_group.$KIND.${T.float}mul;

@ T: *integer; KIND: reduce scan_inclusive scan_exclusive; OP: and or xor
$T sub_group_non_uniform_${KIND}_$OP($T x) = sub_group.$KIND.$OP;
$T __ml_combine_$OP($T x, $T y) = $OP;
$T sub_group_clustered_reduce_$OP($T x, uint size) { return __ml_reduce_cluster_$OP(x, size); }

int sub_group_non_uniform_${KIND}_logical_$OP(int x) {
    return sub_group_non_uniform_${KIND}_$OP(x != 0) & 1;
}

int sub_group_clustered_reduce_logical_$OP(int x, uint size) {
    return sub_group_clustered_reduce_$OP(x != 0, size);
}

@ T: *number; OP: add=${T.float}add mul=${T.float}mul min=${T.kind}min max=${T.kind}max
$T __ml_combine_$OP($T x, $T y) = ${OP.value};
$T sub_group_clustered_reduce_$OP($T x, uint size) { return __ml_reduce_cluster_$OP(x, size); }

// A butterfly would pass through work-items that take no part, so each reads its whole cluster.
@ T: *number; OP: add min max mul and or xor
$T __ml_reduce_cluster_$OP($T x, uint size) {
    size = min(size, __ml_capacity());
    uint start = get_sub_group_local_id() & -size;
    ulong active = __ml_ballot(1) >> start;
    uint first = ctz(active);
    $T total = sub_group_shuffle(x, start + first);
    for (uint i = 1; i < size; i++) {
        $T other = sub_group_shuffle(x, start + i);
        total = __ml_choose((i > first) & active >> i, __ml_combine_$OP(total, other), total);
    }
    return total;
}
