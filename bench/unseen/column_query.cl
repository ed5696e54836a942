// Runs a query on a compressed table: unpacks columns, interprets a filter, matches a pattern, and sums by group.
#define GROUPS 32
#define MAX_STACK 8
#define ROWS_PER_ITEM 4

typedef enum { PLAIN16, BIT_PACKED, RUN_LENGTH } encoding_t;
typedef enum { OP_COLUMN, OP_CONSTANT, OP_ADD, OP_SUB, OP_MUL, OP_DIV, OP_LESS, OP_EQUAL, OP_AND, OP_OR, OP_LIKE, OP_END } opcode_t;

typedef struct { int encoding, offset, bits, base, runs, null_offset; } column_t;
typedef struct { short op, operand; } instruction_t;
typedef struct { long value; bool is_null; } datum_t;
typedef struct {
    __global const column_t *columns;
    __global const uint *pages;
    __global const uchar *heap;
    __global const int *string_ends;
    __constant char *pattern;
} table_t;

datum_t read_column(const table_t *t, int index, uint row) {
    const column_t c = t->columns[index];
    __global const uint *data = t->pages + c.offset;
    datum_t d = {c.base, c.null_offset >= 0 && (t->pages[c.null_offset + row / 32] >> row % 32 & 1)};
    if (d.is_null) return d;
    if (c.encoding == PLAIN16) {
        d.value += ((__global const ushort *)data)[row];
    } else if (c.encoding == BIT_PACKED) {
        const ulong bit = (ulong)row * c.bits;
        d.value += upsample(data[bit / 32 + 1], data[bit / 32]) >> bit % 32 & ((1ul << c.bits) - 1);
    } else {
        int lo = 0, hi = c.runs - 1;
        while (lo < hi) {
            const int mid = hadd(lo, hi);
            if (data[2 * mid] <= row) lo = mid + 1; else hi = mid;
        }
        d.value += data[2 * lo + 1];
    }
    return d;
}

// SQL's LIKE, ignoring case.
bool like(__global const uchar *s, __global const uchar *end, __constant char *p) {
    __global const uchar *retry_s = s;
    __constant char *retry_p = 0;
    while (s < end) {
        const uchar c = *s >= 'A' && *s <= 'Z' ? *s + 32 : *s;
        if (*p == '%') { retry_p = ++p; retry_s = s; }
        else if (*p == '_' || *p == c) { p++; s++; }
        else if (retry_p) { p = retry_p; s = ++retry_s; }
        else return false;
    }
    while (*p == '%') p++;
    return *p == '\0';
}

datum_t evaluate(const table_t *t, __constant instruction_t *pc, uint row) {
    datum_t stack[MAX_STACK], *top = stack;
    for (; pc->op != OP_END; pc++) {
        if (pc->op == OP_COLUMN) { *top++ = read_column(t, pc->operand, row); continue; }
        if (pc->op == OP_CONSTANT) { top->value = pc->operand; top->is_null = false; top++; continue; }
        if (pc->op == OP_LIKE) {
            const long id = top[-1].value;
            top[-1].value = like(t->heap + t->string_ends[id], t->heap + t->string_ends[id + 1], t->pattern + pc->operand);
            continue;
        }
        const datum_t b = *--top, a = top[-1];
        datum_t r = {0, a.is_null || b.is_null};
        switch (pc->op) {
            case OP_ADD: r.value = a.value + b.value; break;
            case OP_SUB: r.value = a.value - b.value; break;
            case OP_MUL: r.value = a.value * b.value; break;
            case OP_DIV: if (b.value) r.value = a.value / b.value; else r.is_null = true; break;
            case OP_LESS: r.value = a.value < b.value; break;
            case OP_EQUAL: r.value = a.value == b.value; break;
            case OP_AND:
                r.value = (a.value || a.is_null) && (b.value || b.is_null);
                r.is_null &= r.value;
                break;
            case OP_OR:
                r.value = (a.value && !a.is_null) || (b.value && !b.is_null);
                r.is_null &= !r.value;
                break;
        }
        top[-1] = r;
    }
    return stack[0];
}

__kernel void column_query(__global const column_t *columns, __global const uint *pages, __global const uchar *heap,
                           __global const int *string_ends, __constant char *pattern, __constant instruction_t *filter,
                           __constant instruction_t *measure, int key_column, uint rows, __global uint *partials) {
    __local uint counts[GROUPS], sums[GROUPS], largest[GROUPS];
    const table_t table = {columns, pages, heap, string_ends, pattern};
    const uint lid = get_local_id(0), size = get_local_size(0);
    if (lid < GROUPS) counts[lid] = sums[lid] = largest[lid] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = 0, row = get_group_id(0) * size * ROWS_PER_ITEM + lid; i < ROWS_PER_ITEM && row < rows; i++, row += size) {
        const datum_t keep = evaluate(&table, filter, row);
        if (keep.is_null || !keep.value) continue;
        const datum_t amount = evaluate(&table, measure, row);
        const int group = read_column(&table, key_column, row).value % GROUPS;
        atomic_inc(&counts[group]);
        if (amount.is_null) continue;
        atomic_add(&sums[group], (uint)amount.value);
        atomic_max(&largest[group], (uint)amount.value);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lid < GROUPS) vstore3((uint3)(counts[lid], sums[lid], largest[lid]), get_group_id(0) * GROUPS + lid, partials);
}
