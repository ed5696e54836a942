// Advances compressible flow on an unstructured mesh with limited gradients and HLLC fluxes, in doubles.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define GAMMA 1.4
#define FACES 4
#define NVAR 4
#define WALL (-1)
#define FAR_FIELD (-2)

typedef union {
    struct { double rho, u, v, p; } is;
    double at[NVAR];
} State;

typedef struct { double nx, ny, length, dx, dy; } Face; /* dx, dy: from the centre to the face */

static double sound_speed(const State *s) { return sqrt(GAMMA * s->is.p / s->is.rho); }

static double4 conserved(const State *s)
{
    const double kinetic = 0.5 * s->is.rho * (s->is.u * s->is.u + s->is.v * s->is.v);
    return (double4)(s->is.rho, s->is.rho * s->is.u, s->is.rho * s->is.v, s->is.p / (GAMMA - 1) + kinetic);
}

static double4 physical_flux(const State *s, double un, double2 n)
{
    return conserved(s) * un + s->is.p * (double4)(0.0, n, un);
}

static double4 star_flux(const State *s, double un, double wave, double middle, double2 n)
{
    const double4 q = conserved(s);
    const double factor = s->is.rho * (wave - un) / (wave - middle), jump = middle - un;
    const double4 star = factor * (double4)(1.0, s->is.u + jump * n.x, s->is.v + jump * n.y,
                                            q.w / q.x + jump * (middle + s->is.p / (q.x * (wave - un))));
    return physical_flux(s, un, n) + wave * (star - q);
}

static double4 hllc(const State *l, const State *r, double2 n, double *fastest)
{
    const double ul = l->is.u * n.x + l->is.v * n.y, ur = r->is.u * n.x + r->is.v * n.y;
    const double cl = sound_speed(l), cr = sound_speed(r);
    const double sl = fmin(ul - cl, ur - cr), sr = fmax(ul + cl, ur + cr);
    *fastest = fmax(fabs(sl), fabs(sr));
    if (sl >= 0) return physical_flux(l, ul, n);
    if (sr <= 0) return physical_flux(r, ur, n);
    const double ml = l->is.rho * (sl - ul), mr = r->is.rho * (sr - ur);
    const double middle = (r->is.p - l->is.p + ml * ul - mr * ur) / (ml - mr);
    return middle >= 0 ? star_flux(l, ul, sl, middle, n) : star_flux(r, ur, sr, middle, n);
}

static double van_albada(double a, double b)
{
    if (a * b <= 0) return 0;
    return a * b * (a + b) / (a * a + b * b + 1e-30);
}

static State extrapolate(const State *from, const State *to, __global const double2 *gradient, double2 d)
{
    State s;
    for (int k = 0; k < NVAR; k++) {
        const double across = to->at[k] - from->at[k];
        s.at[k] = from->at[k] + 0.5 * van_albada(4.0 * dot(gradient[k], d) - across, across);
    }
    return s.is.rho > 0 && s.is.p > 0 ? s : *from;
}

__kernel void euler_cells(__global const State *states, __global const double2 *gradients,
                          __global const int *neighbours, __global const Face *faces,
                          __global const double *areas, __constant State *free_stream,
                          __global double4 *next, double cfl, int cells)
{
    const int cell = get_global_id(0);
    if (cell >= cells) return;
    const State me = states[cell];
    double4 residual = 0.0;
    double spectral_radius = 0.0;

    for (int f = 0; f < FACES; f++) {
        const int other = neighbours[f * cells + cell];
        const Face face = faces[f * cells + cell];
        const double2 n = (double2)(face.nx, face.ny), d = (double2)(face.dx, face.dy);
        State left = me, right;
        if (other >= 0) {
            const State beyond = states[other];
            left = extrapolate(&me, &beyond, gradients + NVAR * cell, d);
            right = extrapolate(&beyond, &me, gradients + NVAR * other, -d);
        } else if (other == WALL) {
            const double un = me.is.u * n.x + me.is.v * n.y;
            right = me;
            right.is.u -= 2 * un * n.x;
            right.is.v -= 2 * un * n.y;
        } else {
            right = *free_stream;
            if (me.is.u * n.x + me.is.v * n.y > 0) right.is.rho = me.is.rho * pow(right.is.p / me.is.p, 1 / GAMMA);
        }
        double fastest;
        residual += face.length * hllc(&left, &right, n, &fastest);
        spectral_radius += face.length * fastest;
    }
    const double dt = cfl * areas[cell] / spectral_radius;
    next[cell] = conserved(&me) - dt / areas[cell] * residual;
}
