kernel void crc32(global const uchar *data, constant uint *table, global uint *sums, int length) {
    global const uchar *p = data + get_global_id(0) * length, *end = p + length;
    uint crc = ~0u;
    while (p != end) crc = table[(crc ^ *p++) & 0xff] ^ crc >> 8;
    sums[get_global_id(0)] = ~crc;
}
