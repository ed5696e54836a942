// Follows photons through layers of tissue, and tallies where their weight is absorbed or leaves.
#define WEIGHT_SCALE 4096.0f
#define ROULETTE_BELOW 0.02f
#define ROULETTE_CHANCE 0.1f
#define COS_NORMAL 0.99999f
#define NR 16
#define NZ 16
#define MAX_STEPS 2000

typedef struct { float top, bottom, n, mua, mus, g; } Layer;
typedef struct { float x, y, z, ux, uy, uz, weight, left; int layer; } Photon;
typedef struct { ulong a, b; } Rng;

float uniform(Rng *r)
{
    ulong s = r->a, t = r->b;
    r->a = t;
    s ^= s << 23;
    r->b = s ^ t ^ (s >> 18) ^ (t >> 5);
    return as_float(0x3F800000u | (uint)((r->b + t) >> 41)) - 1.0f;
}

float fresnel(float n1, float n2, float ca1, float *ca2)
{
    if (n1 == n2) { *ca2 = ca1; return 0.0f; }
    if (ca1 > COS_NORMAL) {
        *ca2 = ca1;
        float r = (n2 - n1) / (n2 + n1);
        return r * r;
    }
    float sa2 = n1 / n2 * sqrt(1.0f - ca1 * ca1);
    if (sa2 >= 1.0f) { *ca2 = 0.0f; return 1.0f; }
    *ca2 = sqrt(1.0f - sa2 * sa2);
    float rs = (n1 * ca1 - n2 * *ca2) / (n1 * ca1 + n2 * *ca2);
    float rp = (n1 * *ca2 - n2 * ca1) / (n1 * *ca2 + n2 * ca1);
    return 0.5f * (rs * rs + rp * rp);
}

void scatter(Photon *p, float g, Rng *rng)
{
    float cost = 2.0f * uniform(rng) - 1.0f;
    if (g != 0.0f) {
        float t = (1.0f - g * g) / (1.0f + g * cost);
        cost = clamp((1.0f + g * g - t * t) / (2.0f * g), -1.0f, 1.0f);
    }
    float sint = sqrt(1.0f - cost * cost), cosp;
    float sinp = sincos(2.0f * M_PI_F * uniform(rng), &cosp);
    float3 u;
    if (fabs(p->uz) > COS_NORMAL) {
        u = (float3)(sint * cosp, sint * sinp, cost * sign(p->uz));
    } else {
        float t = sqrt(1.0f - p->uz * p->uz);
        u.x = sint * (p->ux * p->uz * cosp - p->uy * sinp) / t + p->ux * cost;
        u.y = sint * (p->uy * p->uz * cosp + p->ux * sinp) / t + p->uy * cost;
        u.z = -sint * cosp * t + p->uz * cost;
    }
    u *= rsqrt(dot(u, u));
    p->ux = u.x; p->uy = u.y; p->uz = u.z;
}

int ring_of(const Photon *p, float dr) { return min((int)(hypot(p->x, p->y) / dr), NR - 1); }

__kernel void tissue_photons(__constant Layer *layers, int nlayers, __global const ulong2 *seeds,
                             volatile __global uint *absorbed, volatile __global uint *escaped,
                             int photons_each, float dr, float dz)
{
    ulong2 seed = seeds[get_global_id(0)];
    Rng rng = {seed.x, seed.y};
    float unused;
    const float entering = 1.0f - fresnel(layers[0].n, layers[1].n, 1.0f, &unused);

    for (int n = 0; n < photons_each; n++) {
        Photon p = {0, 0, 0, 0, 0, 1, entering, 0, 1};
        for (int step = 0; step < MAX_STEPS; step++) {
            __constant Layer *in = &layers[p.layer];
            const float mut = in->mua + in->mus;
            if (p.left == 0.0f) p.left = -log(1.0f - uniform(&rng));
            float s = p.left / mut;
            float wall = p.uz == 0.0f ? MAXFLOAT : ((p.uz > 0.0f ? in->bottom : in->top) - p.z) / p.uz;
            const bool crossing = wall < s;
            if (crossing) { p.left -= wall * mut; s = wall; } else p.left = 0.0f;
            p.x += s * p.ux; p.y += s * p.uy; p.z += s * p.uz;

            if (crossing) {
                int next = p.layer + (p.uz > 0.0f ? 1 : -1);
                float cos_out, r = fresnel(in->n, layers[next].n, fabs(p.uz), &cos_out);
                if (uniform(&rng) < r) { p.uz = -p.uz; continue; }
                if (next == 0 || next > nlayers) {
                    atomic_add(&escaped[(next ? NR : 0) + ring_of(&p, dr)], (uint)(p.weight * WEIGHT_SCALE));
                    break;
                }
                p.ux *= in->n / layers[next].n;
                p.uy *= in->n / layers[next].n;
                p.uz = copysign(cos_out, p.uz);
                p.layer = next;
                continue;
            }
            float lost = p.weight * in->mua / mut;
            p.weight -= lost;
            int iz = clamp((int)(p.z / dz), 0, NZ - 1);
            atomic_add(&absorbed[iz * NR + ring_of(&p, dr)], (uint)(lost * WEIGHT_SCALE + 0.5f));
            scatter(&p, in->g, &rng);
            if (p.weight < ROULETTE_BELOW) {
                if (uniform(&rng) >= ROULETTE_CHANCE) break;
                p.weight /= ROULETTE_CHANCE;
            }
        }
    }
}
