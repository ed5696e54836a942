kernel void philox(global uint4 *out, uint2 key) {
    uint4 c = (uint4)((uint)get_global_id(0), 1, 2, 3);
    for (int round = 0; round < 10; round++) {
        ulong p = (ulong)0xD2511F53u * c.x;
        c = (uint4)(mul_hi(0xCD9E8D57u, c.z) ^ c.y ^ key.x, 0xCD9E8D57u * c.z, (uint)(p >> 32) ^ c.w ^ key.y, (uint)p);
        key += (uint2)(0x9E3779B9u, 0xBB67AE85u);
    }
    out[get_global_id(0)] = c;
}
