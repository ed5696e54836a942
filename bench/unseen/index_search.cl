// Finds short reads on both strands of a genome with up to one mismatch, by backtracking in an FM-index.
#define OCC_SHIFT 6
#define SA_SHIFT 3
#define STACK_DEPTH 100
#define NOT_FOUND 0xffffffffU

typedef struct { uint before[4]; ulong low, high; } occ_block_t;
typedef struct { uint lo, hi; uchar left, errors; } frame_t;
typedef struct {
	__global const occ_block_t *occ;
	__global const uint *samples;
	uint first[4], primary, length;
} fm_index_t;

/* The end marker is stored as an A. */
static uint rank(const fm_index_t *fm, uint at, int base)
{
	__global const occ_block_t *b = fm->occ + (at >> OCC_SHIFT);
	ulong same = (base & 1 ? b->low : ~b->low) & (base & 2 ? b->high : ~b->high);
	uint n = b->before[base] + (uint)popcount(same & ((1UL << (at & 63)) - 1));
	return n - (base == 0 && at > fm->primary);
}

static uint locate(const fm_index_t *fm, uint row)
{
	uint steps = 0;
	for (; row & ((1 << SA_SHIFT) - 1); ++steps) {
		if (row == fm->primary) return steps;
		__global const occ_block_t *b = fm->occ + (row >> OCC_SHIFT);
		int base = (int)(b->low >> (row & 63) & 1) | (int)(b->high >> (row & 63) & 1) << 1;
		row = fm->first[base] + rank(fm, row, base);
	}
	return fm->samples[row >> SA_SHIFT] + steps;
}

static int base_at(ulong read, int length, int i, int reverse)
{
	return reverse ? 3 - (int)(read >> 2 * (length - 1 - i) & 3) : (int)(read >> 2 * i & 3);
}

static uint search(const fm_index_t *fm, ulong read, int length, int reverse, int allowed, uint *row)
{
	frame_t stack[STACK_DEPTH];
	int n = 1;
	uint hits = 0;
	stack[0] = (frame_t){0, fm->length, length, 0};
	while (n > 0) {
		frame_t f = stack[--n];
		while (f.left > 0 && f.lo < f.hi) {
			const int wanted = base_at(read, length, --f.left, reverse);
			if (f.errors < allowed) {
				for (int j = 1; j < 4 && n < STACK_DEPTH; ++j) {
					const int base = (wanted + j) & 3;
					frame_t *g = &stack[n];
					g->lo = fm->first[base] + rank(fm, f.lo, base);
					g->hi = fm->first[base] + rank(fm, f.hi, base);
					g->left = f.left, g->errors = f.errors + 1;
					if (g->lo < g->hi) ++n;
				}
			}
			f.lo = fm->first[wanted] + rank(fm, f.lo, wanted);
			f.hi = fm->first[wanted] + rank(fm, f.hi, wanted);
		}
		if (f.lo >= f.hi) continue;
		if (!hits) *row = f.lo;
		hits += f.hi - f.lo;
	}
	return hits;
}

__kernel void index_search(__global const occ_block_t *occ, __global const uint *samples, __constant uint *header,
                           __global const ulong *reads, __global const uchar *lengths, __global uint4 *alignments)
{
	const size_t id = get_global_id(0);
	fm_index_t fm = {occ, samples, {header[0], header[1], header[2], header[3]}, header[4], header[5]};
	uint4 result = (uint4)(NOT_FOUND, 0, 0, 0);
	for (int allowed = 0; allowed < 2 && result.y == 0; ++allowed)
		for (int reverse = 0; reverse < 2; ++reverse) {
			uint row = 0, hits = search(&fm, reads[id], lengths[id], reverse, allowed, &row);
			if (hits && result.y == 0) result = (uint4)(locate(&fm, row), 0, reverse, allowed);
			result.y += hits;
		}
	alignments[id] = result;
}
