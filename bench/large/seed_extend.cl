// Extends read seeds along a packed genome by banded affine-gap alignment that stops when the score drops.
#define MAX_READ 152
#define BASE_N 4

typedef struct { int ref_start, ref_length, read_offset, read_length, seed_score; } Job;
typedef struct { int score, read_end, ref_end, global_score, global_end, max_offset; } Result;
typedef struct { short h, e; } Cell;
typedef struct { int open_del, ext_del, open_ins, ext_ins, band, drop, end_bonus; } Penalties;

inline int genome_base(__global const uint *packed, int at)
{
    return (packed[at >> 4] >> ((~at & 15) << 1)) & 3;
}

inline int encode(uchar letter)
{
    switch (letter & 0xDF) {
    case 'A': return 0;
    case 'C': return 1;
    case 'G': return 2;
    case 'T': return 3;
    default: return BASE_N;
    }
}

int widest_gap(int length, int best_match, int bonus, int open, int extend)
{
    int gap = (length * best_match + bonus - open) / extend + 1;
    return gap > 1 ? gap : 1;
}

__kernel void seed_extend(__global const uint *genome, __global const uchar *reads,
                          __global const Job *jobs, __constant char *matrix,
                          __constant Penalties *penalties, __global Result *results, int njobs)
{
    int id = get_global_id(0);
    if (id >= njobs) return;
    const Job job = jobs[id];
    const Penalties p = *penalties;
    const int qlen = min(job.read_length, MAX_READ);
    const int del = p.open_del + p.ext_del, ins = p.open_ins + p.ext_ins;
    uchar query[MAX_READ];
    Cell row[MAX_READ + 1];
    int i, j;

    for (j = 0; j < qlen; ++j) query[j] = encode(reads[job.read_offset + j]);
    for (j = 0; j <= qlen; ++j) row[j].h = row[j].e = 0;
    row[0].h = job.seed_score;
    for (j = 1, i = job.seed_score - ins; j <= qlen && i > 0; ++j, i -= p.ext_ins) row[j].h = i;

    int best_match = 0;
    for (i = 0; i < 25; ++i) best_match = max(best_match, (int)matrix[i]);
    int band = min(p.band, widest_gap(qlen, best_match, p.end_bonus, p.open_ins, p.ext_ins));
    band = min(band, widest_gap(qlen, best_match, p.end_bonus, p.open_del, p.ext_del));

    Result r = {job.seed_score, -1, -1, -1, -1, 0};
    int first = 0, last = qlen;
    for (i = 0; i < job.ref_length; ++i) {
        __constant char *scores = matrix + 5 * genome_base(genome, job.ref_start + i);
        int f = 0, left = 0, row_best = 0, row_at = -1;
        if (first < i - band) first = i - band;
        if (last > i + band + 1) last = i + band + 1;
        if (last > qlen) last = qlen;
        if (first == 0) left = max(job.seed_score - p.open_del - p.ext_del * (i + 1), 0);

        for (j = first; j < last; ++j) {
            Cell *c = &row[j];
            int diagonal = c->h, e = c->e;
            c->h = left;
            diagonal = diagonal ? diagonal + scores[query[j]] : 0;
            left = max(max(diagonal, e), f);
            if (left >= row_best) { row_best = left; row_at = j; }
            c->e = max(e - p.ext_del, max(diagonal - del, 0));
            f = max(f - p.ext_ins, max(diagonal - ins, 0));
        }
        row[last].h = left;
        row[last].e = 0;
        if (j == qlen && left >= r.global_score) {
            r.global_score = left;
            r.global_end = i;
        }
        if (row_best == 0) break;
        if (row_best > r.score) {
            r.score = row_best;
            r.ref_end = i;
            r.read_end = row_at;
            r.max_offset = max(r.max_offset, (int)abs(row_at - i));
        } else if (p.drop > 0) {
            int skew = (i - r.ref_end) - (row_at - r.read_end);
            int allowed = skew > 0 ? skew * p.ext_del : -skew * p.ext_ins;
            if (r.score - row_best - allowed > p.drop) break;
        }
        // Only cells that are still alive are visited in the next row.
        while (first < last && row[first].h == 0 && row[first].e == 0) ++first;
        for (j = last; j >= first && row[j].h == 0 && row[j].e == 0; --j) ;
        last = min(j + 2, qlen);
    }
    r.read_end++;
    r.ref_end++;
    r.global_end++;
    results[id] = r;
}
