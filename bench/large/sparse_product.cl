// Multiplies two sparse matrices of counts: a group gathers each row in a local hash table, then sorts it.
#define TABLE 512
#define GROUP 32
#define TEAM 8
#define UNUSED INT_MAX

typedef struct {
    __global const int *row_start, *column, *value;
} Csr;

inline void accumulate(volatile __local int *keys, volatile __local int *sums, int mask, int column, int value)
{
    int slot = (int)(((uint)column * 107u) & mask);
    while (true) {
        const int found = atomic_cmpxchg(&keys[slot], UNUSED, column);
        if (found == UNUSED || found == column) {
            atomic_add(&sums[slot], value);
            return;
        }
        slot = (slot + 1) & mask;
    }
}

inline int exclusive_scan(__local int *scratch, int value, int *total)
{
    const int lid = get_local_id(0);
    scratch[lid] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int d = 1; d < GROUP; d *= 2) {
        const int before = lid >= d ? scratch[lid - d] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        scratch[lid] += before;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    *total = scratch[GROUP - 1];
    return scratch[lid] - value;
}

inline int table_size(int products)
{
    int size = GROUP;
    while (size < TABLE && size < products + products / 2) size <<= 1;
    return size;
}

// c_start leaves each row room for all of its products. A row with too many for the table gets length -1.
__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void sparse_product(__global const int *a_start, __global const int *a_column, __global const int *a_value,
                    __global const int *b_start, __global const int *b_column, __global const int *b_value,
                    __global const int *c_start, __global int *c_column, __global int *c_value,
                    __global int *c_length, int drop_below)
{
    __local int keys[TABLE], sums[TABLE], packed_keys[TABLE], packed_sums[TABLE], scratch[GROUP];
    const Csr a = {a_start, a_column, a_value}, b = {b_start, b_column, b_value};
    const int row = get_group_id(0), lid = get_local_id(0);
    const int base = c_start[row], products = c_start[row + 1] - base;
    if (products == 0 || products >= TABLE) {
        if (lid == 0) c_length[row] = products ? -1 : 0;
        return;
    }
    const int size = table_size(products);
    for (int i = lid; i < size; i += GROUP) {
        keys[i] = UNUSED;
        sums[i] = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int i = a.row_start[row] + lid / TEAM; i < a.row_start[row + 1]; i += GROUP / TEAM) {
        const int middle = a.column[i], factor = a.value[i];
        for (int j = b.row_start[middle] + lid % TEAM; j < b.row_start[middle + 1]; j += TEAM)
            accumulate(keys, sums, size - 1, b.column[j], factor * b.value[j]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    int mine = 0, length;
    for (int i = lid; i < size; i += GROUP) mine += keys[i] != UNUSED && sums[i] >= drop_below;
    int at = exclusive_scan(scratch, mine, &length);
    for (int i = lid; i < size; i += GROUP) {
        if (keys[i] == UNUSED || sums[i] < drop_below) continue;
        packed_keys[at] = keys[i];
        packed_sums[at++] = sums[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int i = lid; i < length; i += GROUP) {
        const int key = packed_keys[i];
        int rank = 0;
        for (int j = 0; j < length; j++) rank += packed_keys[j] < key;
        c_column[base + rank] = key;
        c_value[base + rank] = packed_sums[i];
    }
    if (lid == 0) c_length[row] = length;
}
