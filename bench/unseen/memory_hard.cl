// A proof of work: Keccak of a nonce, a Salsa20/8 walk over a scratch pad of its own, and Keccak again.
#ifndef COST
#define COST 32
#endif
#define ROL64(v, n) (((v) << (n)) | ((v) >> (64 - (n))))

typedef union {
	ulong  q[25];
	uint   d[50];
} sponge_t;

static __constant uchar rho_offsets[24] = { 1, 3, 6, 10, 15, 21, 28, 36, 45, 55, 2, 14, 27, 41, 56, 8, 25, 43, 62, 18, 39, 61, 20, 44 };
static __constant uchar pi_lanes[24] = { 10, 7, 11, 17, 18, 3, 5, 16, 8, 21, 24, 4, 15, 23, 19, 13, 12, 2, 20, 14, 22, 9, 6, 1 };

static void keccak_f1600(ulong *a, __constant ulong *iota)
{
	ulong c[5], t;
	#pragma unroll 1
	for (uint r = 0; r < 24; ++r) {
		#pragma unroll
		for (uint x = 0; x < 5; ++x) c[x] = a[x] ^ a[x + 5] ^ a[x + 10] ^ a[x + 15] ^ a[x + 20];
		#pragma unroll
		for (uint x = 0; x < 5; ++x) {
			t = c[(x + 4) % 5] ^ ROL64(c[(x + 1) % 5], 1);
			a[x] ^= t; a[x + 5] ^= t; a[x + 10] ^= t; a[x + 15] ^= t; a[x + 20] ^= t;
		}
		t = a[1];
		#pragma unroll
		for (uint i = 0; i < 24; ++i) {
			c[0] = a[pi_lanes[i]];
			a[pi_lanes[i]] = ROL64(t, rho_offsets[i]);
			t = c[0];
		}
		#pragma unroll
		for (uint y = 0; y < 25; y += 5) {
			c[0] = a[y]; c[1] = a[y + 1];
			a[y]     ^= ~a[y + 1] & a[y + 2];
			a[y + 1] ^= ~a[y + 2] & a[y + 3];
			a[y + 2] ^= ~a[y + 3] & a[y + 4];
			a[y + 3] ^= ~a[y + 4] & c[0];
			a[y + 4] ^= ~c[0] & c[1];
		}
		a[0] ^= iota[r];
	}
}

#define QUARTERS(a, b, c, d) \
	b ^= rotate(a + d, (uint4)(7));  c ^= rotate(b + a, (uint4)(9)); \
	d ^= rotate(c + b, (uint4)(13)); a ^= rotate(d + c, (uint4)(18));

static uint16 salsa8(uint16 in)
{
	uint4 a = in.s05af, b = in.s49e3, c = in.s8d27, d = in.sc16b;
	for (uint i = 0; i < 4; ++i) {
		QUARTERS(a, b, c, d)
		b = b.wxyz; c = c.zwxy; d = d.yzwx;
		QUARTERS(a, d, c, b)
		b = b.yzwx; c = c.zwxy; d = d.wxyz;
	}
	uint16 x;
	x.s05af = a; x.s49e3 = b; x.s8d27 = c; x.sc16b = d;
	return in + x;
}

#define BLOCK_MIX() do { lo = salsa8(lo ^ hi); hi = salsa8(hi ^ lo); } while (0)
#define SLOT(i) (pad + 2 * ((size_t)(i) * get_global_size(0) + gid))

__kernel void memory_hard(__constant ulong *header, __constant ulong *iota, __global uint16 *pad,
                          volatile __global uint *winners, __global ulong *hashes, ulong first_nonce, ulong target)
{
	const uint gid = get_global_id(0);
	sponge_t s;
	for (uint i = 0; i < 25; ++i) s.q[i] = i < 9 ? header[i] : 0;
	s.q[9] = first_nonce + gid;
	s.d[20] = 0x01;
	s.d[33] = 0x80000000U;
	keccak_f1600(s.q, iota);

	uint16 lo = vload16(0, s.d), hi = vload16(1, s.d);
	for (uint i = 0; i < COST; ++i) {
		SLOT(i)[0] = lo;
		SLOT(i)[1] = hi;
		BLOCK_MIX();
	}
	for (uint i = 0; i < COST; ++i) {
		__global const uint16 *earlier = SLOT(hi.s0 & (COST - 1));
		lo ^= earlier[0];
		hi ^= earlier[1];
		BLOCK_MIX();
	}
	vstore16(lo, 0, s.d);
	vstore16(hi, 1, s.d);
	keccak_f1600(s.q, iota);
	hashes[gid] = s.q[0];
	if (s.q[0] < target) {
		atomic_inc(&winners[0]);
		atomic_max(&winners[1], gid);
	}
}
