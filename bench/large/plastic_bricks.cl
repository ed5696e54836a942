// Internal forces of eight-node brick elements, with von Mises plasticity at each Gauss point, in doubles.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define NODES 8
#define POINTS 8
#define FOR(i, n) for (int i = 0; i < (n); ++i)

typedef struct { double bulk, shear, yield0, yield_inf, saturation, hardening; } Steel;

__constant double corner[NODES][3] = {{-1, -1, -1}, {1, -1, -1}, {1, 1, -1}, {-1, 1, -1},
                                      {-1, -1, 1},  {1, -1, 1},  {1, 1, 1},  {-1, 1, 1}};

void shape_derivatives(int point, double dn[NODES][3])
{
    const double g = 0.57735026918962576;
    double xi = g * corner[point][0], eta = g * corner[point][1], zeta = g * corner[point][2];
    FOR(a, NODES) {
        double p = 1 + xi * corner[a][0], q = 1 + eta * corner[a][1], r = 1 + zeta * corner[a][2];
        dn[a][0] = 0.125 * corner[a][0] * q * r;
        dn[a][1] = 0.125 * corner[a][1] * p * r;
        dn[a][2] = 0.125 * corner[a][2] * p * q;
    }
}

double invert3(double m[3][3], double inv[3][3])
{
    FOR(i, 3) FOR(j, 3)
        inv[j][i] = m[(i + 1) % 3][(j + 1) % 3] * m[(i + 2) % 3][(j + 2) % 3]
                  - m[(i + 1) % 3][(j + 2) % 3] * m[(i + 2) % 3][(j + 1) % 3];
    double det = m[0][0] * inv[0][0] + m[0][1] * inv[1][0] + m[0][2] * inv[2][0];
    if (det > 0) FOR(i, 3) FOR(j, 3) inv[i][j] /= det;
    return det;
}

double flow_stress(const Steel *m, double alpha, double *slope)
{
    double e = (m->yield_inf - m->yield0) * exp(-m->saturation * alpha);
    *slope = m->hardening + m->saturation * e;
    return m->yield_inf - e + m->hardening * alpha;
}

/* Radial return. Stress and strain are in the order xx, yy, zz, xy, yz, zx. */
double update_stress(const Steel *m, const double *strain, double alpha, double *stress)
{
    const double volume = strain[0] + strain[1] + strain[2];
    double norm = 0, slope;
    FOR(c, 6) {
        stress[c] = c < 3 ? 2 * m->shear * (strain[c] - volume / 3) : m->shear * strain[c];
        norm += (c < 3 ? 1 : 2) * stress[c] * stress[c];
    }
    const double trial = sqrt(1.5 * norm);
    double residual = trial - flow_stress(m, alpha, &slope), gamma = 0;
    if (residual > 0) {
        int iteration = 0;
        do {
            gamma += residual / (3 * m->shear + slope);
            residual = trial - 3 * m->shear * gamma - flow_stress(m, alpha + gamma, &slope);
        } while (fabs(residual) > 1e-11 * m->yield0 && ++iteration < 25);
        FOR(c, 6) stress[c] *= 1 - 3 * m->shear * gamma / trial;
    }
    FOR(c, 3) stress[c] += m->bulk * volume;
    return alpha + gamma;
}

__kernel void plastic_bricks(const int elements, __global const int *connectivity,
                             __global const double *coordinates, __global const double *displacements,
                             __global const uchar *material_of, __global const Steel *materials,
                             __global const double *old_alpha, __global double *new_alpha,
                             __global double *element_forces)
{
    for (int e = get_global_id(0); e < elements; e += get_global_size(0)) {
        const Steel steel = materials[material_of[e]];
        double x[NODES][3], u[NODES][3], force[NODES][3];
        FOR(a, NODES) {
            const int node = connectivity[e * NODES + a];
            FOR(i, 3) {
                x[a][i] = coordinates[3 * node + i];
                u[a][i] = displacements[3 * node + i];
                force[a][i] = 0;
            }
        }
        FOR(point, POINTS) {
            double dn[NODES][3], grad[NODES][3], jac[3][3] = {{0}}, inv[3][3], h[3][3] = {{0}}, s[6];
            shape_derivatives(point, dn);
            FOR(a, NODES) FOR(i, 3) FOR(j, 3) jac[i][j] += x[a][i] * dn[a][j];
            const double det = invert3(jac, inv);
            if (det <= 0) { new_alpha[point * elements + e] = -1; continue; }
            FOR(a, NODES) FOR(i, 3) grad[a][i] = dn[a][0] * inv[0][i] + dn[a][1] * inv[1][i] + dn[a][2] * inv[2][i];
            FOR(a, NODES) FOR(i, 3) FOR(j, 3) h[i][j] += u[a][i] * grad[a][j];
            const double strain[6] = {h[0][0], h[1][1], h[2][2], h[0][1] + h[1][0], h[1][2] + h[2][1], h[2][0] + h[0][2]};
            new_alpha[point * elements + e] = update_stress(&steel, strain, old_alpha[point * elements + e], s);
            FOR(a, NODES) {
                force[a][0] += det * (grad[a][0] * s[0] + grad[a][1] * s[3] + grad[a][2] * s[5]);
                force[a][1] += det * (grad[a][0] * s[3] + grad[a][1] * s[1] + grad[a][2] * s[4]);
                force[a][2] += det * (grad[a][0] * s[5] + grad[a][1] * s[4] + grad[a][2] * s[2]);
            }
        }
        FOR(a, NODES) FOR(i, 3) element_forces[(size_t)(a * 3 + i) * elements + e] = force[a][i];
    }
}
