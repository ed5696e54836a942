// Work-item functions. A constant dimension folds each to one query.

@ F: global_id local_id group_id global_size local_size enqueued_local_size group_count
     global_offset; D: 0 1 2
size_t __ml_${F}_$D(void) = $F.$D;

@ F: global_id local_id group_id global_offset
size_t get_$F(uint d) {
    return d == 0 ? __ml_${F}_0() : d == 1 ? __ml_${F}_1() : d == 2 ? __ml_${F}_2() : 0;
}

@ F: global_size=global_size local_size=local_size enqueued_local_size=enqueued_local_size
     num_groups=group_count
size_t get_$F(uint d) {
    return d == 0 ? __ml_${F.value}_0() : d == 1 ? __ml_${F.value}_1()
        : d == 2 ? __ml_${F.value}_2() : 1;
}

uint get_work_dim(void) = dimensions;

size_t get_global_linear_id(void) {
    size_t x = __ml_global_id_0() - __ml_global_offset_0();
    size_t y = __ml_global_id_1() - __ml_global_offset_1();
    size_t z = __ml_global_id_2() - __ml_global_offset_2();
    return (z * __ml_global_size_1() + y) * __ml_global_size_0() + x;
}

size_t __ml_local_linear_id(size_t x, size_t y, size_t z) {
    return (z * __ml_local_size_1() + y) * __ml_local_size_0() + x;
}

size_t get_local_linear_id(void) {
    return __ml_local_linear_id(__ml_local_id_0(), __ml_local_id_1(), __ml_local_id_2());
}

@ F: local_size enqueued_local_size
uint __ml_total_$F(void) { return __ml_${F}_0() * __ml_${F}_1() * __ml_${F}_2(); }
