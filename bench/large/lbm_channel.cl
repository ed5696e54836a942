// One D3Q19 lattice Boltzmann step with two relaxation times, an eddy viscosity and solid obstacles.
#define Q 19
#define CELL_SOLID  0x01
#define CELL_INLET  0x02
#define CELL_OUTLET 0x04
#define CELL_LID    0x08
#define W0 (1.0f / 3.0f)
#define WS (1.0f / 18.0f)
#define WE (1.0f / 36.0f)
#define MAGIC 0.1875f

__constant int cx[Q] = {0, 1, -1, 0, 0, 0, 0, 1, -1, 1, -1, 0, 0, 1, -1, 1, -1, 0, 0};
__constant int cy[Q] = {0, 0, 0, 1, -1, 0, 0, 1, -1, 0, 0, 1, -1, -1, 1, 0, 0, 1, -1};
__constant int cz[Q] = {0, 0, 0, 0, 0, 1, -1, 0, 0, 1, -1, 1, -1, 0, 0, -1, 1, -1, 1};

typedef struct { int nx, ny, nz; } Domain;

inline float weight(int i) { return i == 0 ? W0 : i < 7 ? WS : WE; }
inline int opposite(int i) { return i == 0 ? 0 : (i & 1) ? i + 1 : i - 1; }

inline size_t cell_index(const Domain *d, int x, int y, int z)
{
    x = (x + d->nx) % d->nx;
    y = (y + d->ny) % d->ny;
    z = (z + d->nz) % d->nz;
    return (size_t)x + ((size_t)y + (size_t)z * d->ny) * d->nx;
}

void moments(const float *f, float *rho, float3 *u)
{
    float r = f[0];
    for (int i = 1; i < Q; i++) r += f[i];
    u->x = f[1] - f[2] + f[7] - f[8] + f[9] - f[10] + f[13] - f[14] + f[15] - f[16];
    u->y = f[3] - f[4] + f[7] - f[8] + f[11] - f[12] + f[14] - f[13] + f[17] - f[18];
    u->z = f[5] - f[6] + f[9] - f[10] + f[11] - f[12] + f[16] - f[15] + f[18] - f[17];
    *u /= r;
    *rho = r;
}

void equilibrium(float rho, float3 u, float *feq)
{
    const float usq = 1.5f * dot(u, u);
    for (int i = 0; i < Q; i++) {
        float cu = 3.0f * (cx[i] * u.x + cy[i] * u.y + cz[i] * u.z);
        feq[i] = weight(i) * rho * (1.0f + cu + 0.5f * cu * cu - usq);
    }
}

float eddy_tau(const float *f, const float *feq, float rho, float tau0, float cs)
{
    float pxx = 0, pyy = 0, pzz = 0, pxy = 0, pxz = 0, pyz = 0;
    for (int i = 1; i < Q; i++) {
        const float neq = f[i] - feq[i];
        pxx += cx[i] * cx[i] * neq;  pxy += cx[i] * cy[i] * neq;
        pyy += cy[i] * cy[i] * neq;  pxz += cx[i] * cz[i] * neq;
        pzz += cz[i] * cz[i] * neq;  pyz += cy[i] * cz[i] * neq;
    }
    float q = pxx * pxx + pyy * pyy + pzz * pzz + 2.0f * (pxy * pxy + pxz * pxz + pyz * pyz);
    return 0.5f * (tau0 + sqrt(tau0 * tau0 + 18.0f * M_SQRT2_F * cs * cs * sqrt(q) / rho));
}

__kernel void lbm_channel(__global const float *restrict src, __global float *restrict dst,
                          __global const uchar *flags, __global float4 *macroscopic,
                          int nx, int ny, int nz, float tau0, float inflow, float gravity)
{
    const Domain dom = {nx, ny, nz};
    const int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    if (x >= nx || y >= ny || z >= nz) return;
    const size_t cells = (size_t)nx * ny * nz, n = cell_index(&dom, x, y, z);
    const uchar kind = flags[n];
    if (kind & CELL_SOLID) return;

    float f[Q], feq[Q];
    f[0] = src[n];
    for (int i = 1; i < Q; i++) {
        size_t from = cell_index(&dom, x - cx[i], y - cy[i], z - cz[i]);
        uchar other = flags[from];
        if (other & CELL_SOLID) {
            f[i] = src[opposite(i) * cells + n];
            if (other & CELL_LID) f[i] += 6.0f * weight(i) * cx[i] * inflow;
        } else {
            f[i] = src[i * cells + from];
        }
    }

    float rho;
    float3 u;
    moments(f, &rho, &u);
    if (kind & CELL_INLET) {
        float s = (y + 0.5f) / ny;
        u = (float3)(4.0f * inflow * s * (1.0f - s), 0.0f, 0.0f);
    } else if (kind & CELL_OUTLET) {
        rho = 1.0f;
    } else {
        u.z -= 0.5f * gravity / rho;
    }
    u = clamp(u, -0.57735f, 0.57735f);
    equilibrium(rho, u, feq);
    macroscopic[n] = (float4)(u, rho);

    if (kind & (CELL_INLET | CELL_OUTLET)) {
        for (int i = 0; i < Q; i++) dst[i * cells + n] = feq[i];
        return;
    }
    const float tau = eddy_tau(f, feq, rho, tau0, 0.17f);
    const float wp = 1.0f / tau, wm = 1.0f / (MAGIC / (tau - 0.5f) + 0.5f);
    dst[n] = mad(wp, feq[0] - f[0], f[0]);
#pragma unroll
    for (int i = 1; i < Q; i += 2) {
        float even = 0.5f * wp * (feq[i] + feq[i + 1] - f[i] - f[i + 1]);
        float odd = 0.5f * wm * (feq[i] - feq[i + 1] - f[i] + f[i + 1]);
        float force = -3.0f * weight(i) * (1.0f - 0.5f * wm) * cz[i] * gravity;
        dst[i * cells + n] = f[i] + even + odd + force;
        dst[(i + 1) * cells + n] = f[i + 1] + even - odd - force;
    }
}
