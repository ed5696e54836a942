// `cl_intel_subgroups`, with its forms for `char`, `short` and `long`.

@ T: char uchar short ushort; KIND: reduce scan_inclusive scan_exclusive; OP: add min max
$T intel_sub_group_broadcast($T x, uint id) { return sub_group_broadcast(x, id); }
$T intel_sub_group_${KIND}_$OP($T x) { return sub_group_${KIND}_$OP(x); }

// Shuffles

@ T: *number; N: *vector
$T intel_sub_group_shuffle($T x, uint id) = sub_group.shuffle;
$V intel_sub_group_shuffle($V x, uint id) = lanes;

@ T: *number; N: *all
$V intel_sub_group_shuffle_xor($V x, uint mask) {
    return intel_sub_group_shuffle(x, get_sub_group_local_id() ^ mask);
}

// Picks from two sub-groups' worth of values, which are `low` and then `high`.
$V __ml_shuffle_pair($V low, $V high, uint index) {
    uint size = get_max_sub_group_size(), id = index & (size - 1);
    return __ml_choose(
        index < size, intel_sub_group_shuffle(low, id), intel_sub_group_shuffle(high, id));
}

$V intel_sub_group_shuffle_down($V current, $V next, uint by) {
    return __ml_shuffle_pair(current, next, get_sub_group_local_id() + by);
}

$V intel_sub_group_shuffle_up($V previous, $V current, uint by) {
    uint id = get_sub_group_local_id();
    return __ml_shuffle_pair(previous, current, get_max_sub_group_size() + id - by);
}

// Blocks. Each lane of a vector comes from one row, in which each work-item has one element.

@ T: uchar ushort uint ulong; N: *all; A: global local generic; IN: read_only read_write;
  OUT: write_only read_write
$V __ml_read_block_${T}_${N.count}(const $A $T *start) {
    union { $V whole; $T rows[${N.count}]; } block;
    for (uint row = 0; row < ${N.count}; row++)
        block.rows[row] = start[row * get_max_sub_group_size() + get_sub_group_local_id()];
    return block.whole;
}

void __ml_write_block($A $T *start, $V data) {
    union { $V whole; $T rows[${N.count}]; } block = { data };
    for (uint row = 0; row < ${N.count}; row++)
        start[row * get_max_sub_group_size() + get_sub_group_local_id()] = block.rows[row];
}

// An image's bytes are taken as they are, and `at.x` counts bytes.
$V __ml_read_block_${T}_${N.count}($IN image2d_t image, int2 at) {
    union { $V whole; $T rows[${N.count}]; } block;
    int x = at.x + get_sub_group_local_id() * ${T.bytes};
    for (int row = 0; row < ${N.count}; row++)
        block.rows[row] = __ml_read_raw_$T(image, x, at.y + row);
    return block.whole;
}

void __ml_write_block($OUT image2d_t image, int2 at, $V data) {
    union { $V whole; $T rows[${N.count}]; } block = { data };
    int x = at.x + get_sub_group_local_id() * ${T.bytes};
    for (int row = 0; row < ${N.count}; row++)
        __ml_write_raw(image, x, at.y + row, block.rows[row]);
}

// Beyond the edge of a row, its outermost four bytes repeat.
$T __ml_read_raw_$T($IN image2d_t image, int x, int y) {
    global uchar *row = __ml_pixel(image, 0, clamp(y, 0, get_image_height(image) - 1), 0);
    int bytes = __ml_row_bytes(image);
    if (x >= 0 && x <= bytes - ${T.bytes})
        return *(global $T *)(row + x);
    $T value = 0;
    for (int i = 0; i < ${T.bytes}; i++) {
        int word = clamp((x + i) & ~3, 0, (bytes - 1) & ~3);
        value |= ($T)row[min(word + ((x + i) & 3), bytes - 1)] << 8 * i;
    }
    return value;
}

void __ml_write_raw($OUT image2d_t image, int x, int y, $T value) {
    if ((uint)y >= get_image_height(image))
        return;
    global uchar *row = __ml_pixel(image, 0, y, 0);
    int bytes = __ml_row_bytes(image);
    if (x >= 0 && x <= bytes - ${T.bytes}) {
        *(global $T *)(row + x) = value;
        return;
    }
    for (int i = 0; i < ${T.bytes}; i++)
        if ((uint)(x + i) < bytes)
            row[x + i] = value >> 8 * i;
}

@ ACCESS: read_only write_only read_write
int __ml_row_bytes($ACCESS image2d_t image) {
    return get_image_width(image)
        * __ml_pixel_bytes(get_image_channel_order(image), get_image_channel_data_type(image));
}

@ S: -=uint _uc=uchar _us=ushort _ui=uint _ul=ulong; N: 1 2 4 8 16; IN: read_only read_write;
  OUT: write_only read_write
${S.value}$N intel_sub_group_block_read$S$N(const global ${S.value} *start) {
    return __ml_read_block_${S.value}_${N.count}(start);
}

${S.value}$N intel_sub_group_block_read$S$N($IN image2d_t image, int2 at) {
    return __ml_read_block_${S.value}_${N.count}(image, at);
}

void intel_sub_group_block_write$S$N(global ${S.value} *start, ${S.value}$N data) {
    __ml_write_block(start, data);
}

void intel_sub_group_block_write$S$N($OUT image2d_t image, int2 at, ${S.value}$N data) {
    __ml_write_block(image, at, data);
}
