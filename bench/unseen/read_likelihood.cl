// The likelihood of each read given a haplotype, by a pair hidden Markov model swept along antidiagonals.
#define WAVE 32
#define MAX_HAPLOTYPE 256
#define INITIAL 0x1p100f

typedef struct {
    unsigned int read_at, haplotype_at;
    unsigned short read_length, haplotype_length;
} PairInfo;

typedef struct { float match, insertion, deletion; } Probabilities;

typedef struct {
    float stay, close, open_insertion, open_deletion, extend;
    float same, different;
    char base;
} ReadRow;

float phred(unsigned char quality) { return exp10(-0.1f * (quality & 127)); }

ReadRow load_row(global const uchar4 *position, unsigned char extension)
{
    const uchar4 p = *position;
    ReadRow row;
    row.base = p.x;
    row.different = phred(p.y) / 3.0f;
    row.same = 1.0f - phred(p.y);
    row.open_insertion = phred(p.z);
    row.open_deletion = phred(p.w);
    row.extend = phred(extension);
    row.close = 1.0f - row.extend;
    row.stay = 1.0f - (row.open_insertion + row.open_deletion);
    return row;
}

// Values too small to matter are dropped before they become denormal.
float flush(float p) { return p < 1e-25f ? 0.0f : p; }

Probabilities advance(const ReadRow *row, char base, Probabilities diagonal, Probabilities up, Probabilities left)
{
    const bool agrees = row->base == base || row->base == 'N' || base == 'N';
    Probabilities p;
    p.match = flush((agrees ? row->same : row->different) *
                    (diagonal.match * row->stay + (diagonal.insertion + diagonal.deletion) * row->close));
    p.insertion = flush(up.match * row->open_insertion + up.insertion * row->extend);
    p.deletion = flush(left.match * row->open_deletion + left.deletion * row->extend);
    return p;
}

kernel void read_likelihood(global const PairInfo *pairs, global const uchar4 *reads,
                            global const char *haplotypes, global float *log_likelihoods, int gap_extension)
{
    local Probabilities boundary[MAX_HAPLOTYPE], passing[2][WAVE];
    local char haplotype[MAX_HAPLOTYPE];
    const PairInfo pair = pairs[get_group_id(0)];
    const int lane = get_local_id(0), rows = pair.read_length, columns = pair.haplotype_length;
    const Probabilities zero = {0.0f, 0.0f, 0.0f}, top = {0.0f, 0.0f, INITIAL / columns};
    float total = 0.0f;

    event_t copied = async_work_group_copy(haplotype, haplotypes + pair.haplotype_at, columns, 0);
    for (int c = lane; c < columns; c += WAVE) boundary[c] = top;
    wait_group_events(1, &copied);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int stripe = 0; stripe < rows; stripe += WAVE) {
        const int r = stripe + lane;
        const ReadRow row = load_row(reads + pair.read_at + min(r, rows - 1), gap_extension);
        Probabilities left = zero, diagonal = zero;
        if (r == 0) diagonal = top;
        for (int t = 0; t < columns + WAVE - 1; t++) {
            const int c = t - lane;
            if (c >= 0 && c < columns && r < rows) {
                const Probabilities up = lane == 0 ? boundary[c] : passing[~t & 1][lane - 1];
                left = advance(&row, haplotype[c], diagonal, up, left);
                diagonal = up;
                passing[t & 1][lane] = left;
                if (lane == WAVE - 1) boundary[c] = left;
                if (r == rows - 1) total += left.match + left.insertion;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }
    if (lane == (rows - 1) % WAVE)
        log_likelihoods[get_group_id(0)] = log10(fmax(total, 1e-25f)) - log10(INITIAL);
}
