// Switched Lennard-Jones and real-space Ewald forces over neighbour lists, with energy and virial per group.
#define BLOCK 64
#define MAX_TYPES 8
#define SPECIAL_SHIFT 30
#define INDEX_MASK 0x3FFFFFFF
#define COULOMB 332.0637f

typedef float real;
typedef float4 real4;

typedef struct {
    real box[3];
    real cut_sq, inner_sq, coul_sq, alpha;
    real special_lj[4], special_coul[4];
} Settings;

inline real nearest_image(real d, real length) { return d - length * rint(d / length); }

/* Abramowitz and Stegun's formula 7.1.26, given exp(-x * x). */
inline real fast_erfc(real x, real gauss)
{
    real t = 1.0f / (1.0f + 0.3275911f * x);
    return t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)))) * gauss;
}

#define TALLY(v, d, f)                                                       \
    do {                                                                     \
        v[0] += d.x * d.x * f; v[1] += d.y * d.y * f; v[2] += d.z * d.z * f; \
        v[3] += d.x * d.y * f; v[4] += d.x * d.z * f; v[5] += d.y * d.z * f; \
    } while (0)

__kernel __attribute__((reqd_work_group_size(BLOCK, 1, 1)))
void md_pairs(const __global real4 *restrict posq, const __global int *restrict types,
              const __global float2 *restrict pair_table, const __global uint *restrict neighbours,
              const __global int *restrict counts, __constant Settings *s,
              __global real4 *restrict forces, __global real *restrict totals,
              const int atoms, const int ntypes, const int want_virial)
{
    __local float2 table[MAX_TYPES * MAX_TYPES];
    __local real scratch[8][BLOCK];
    const int tid = get_local_id(0), i = get_global_id(0);
    if (tid < ntypes * ntypes) table[tid] = pair_table[tid];
    barrier(CLK_LOCAL_MEM_FENCE);

    real e_lj = 0, e_coul = 0, virial[6];
    for (int c = 0; c < 6; c++) virial[c] = 0;

    if (i < atoms) {
        const real4 me = posq[i];
        const int row = types[i] * ntypes;
        const real gap = s->cut_sq - s->inner_sq, denom = 1.0f / (gap * gap * gap);
        real4 f = (real4)(0);
        const __global uint *entry = neighbours + i, *end = entry + (size_t)counts[i] * atoms;
        for (; entry < end; entry += atoms) {
            const uint special = *entry >> SPECIAL_SHIFT, j = *entry & INDEX_MASK;
            const real4 other = posq[j];
            real4 d = me - other;
            d.x = nearest_image(d.x, s->box[0]);
            d.y = nearest_image(d.y, s->box[1]);
            d.z = nearest_image(d.z, s->box[2]);
            const real rsq = d.x * d.x + d.y * d.y + d.z * d.z;
            if (rsq >= s->cut_sq) continue;

            const real r2inv = 1.0f / rsq, r6inv = r2inv * r2inv * r2inv;
            const float2 c = table[row + types[j]];
            real lj = r6inv * (12.0f * c.x * r6inv - 6.0f * c.y);
            real energy = r6inv * (c.x * r6inv - c.y);
            if (rsq > s->inner_sq) {
                real left = s->cut_sq - rsq;
                real sw1 = left * left * (s->cut_sq + 2.0f * rsq - 3.0f * s->inner_sq) * denom;
                real sw2 = 12.0f * rsq * left * (rsq - s->inner_sq) * denom;
                lj = lj * sw1 + energy * sw2;
                energy *= sw1;
            }
            lj *= s->special_lj[special];
            e_lj += energy * s->special_lj[special];

            real coul = 0;
            if (rsq < s->coul_sq && other.w != 0.0f) {
                real r = sqrt(rsq), ar = s->alpha * r, gauss = exp(-ar * ar);
                real screened = fast_erfc(ar, gauss) - (1.0f - s->special_coul[special]);
                real prefactor = COULOMB * me.w * other.w / r;
                coul = prefactor * (screened + M_2_SQRTPI_F * ar * gauss);
                e_coul += prefactor * screened;
            }
            const real pair = (lj + coul) * r2inv;
            f.xyz += d.xyz * pair;
            if (want_virial) TALLY(virial, d, pair);
        }
        forces[i] = f;
    }

    scratch[0][tid] = e_lj;
    scratch[1][tid] = e_coul;
    for (int c = 0; c < 6; c++) scratch[2 + c][tid] = virial[c];
    for (int step = BLOCK / 2; step > 0; step >>= 1) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (tid < step)
            for (int c = 0; c < 8; c++) scratch[c][tid] += scratch[c][tid + step];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (tid < 8) totals[get_group_id(0) * 8 + tid] = 0.5f * scratch[tid][0];
}
