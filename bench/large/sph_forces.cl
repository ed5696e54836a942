// Accelerations and density rates of water particles, from their neighbours in a grid of sorted cells.
#define FLUID 0
#define WALL 1
#define NO_CELL 0xffffffffu

typedef struct {
    float h, mass, rest_density, sound_speed;
    float viscosity, diffusion, cohesion, gravity;
} Fluid;

typedef struct {
    float3 position, velocity;
    float density, pressure;
    int kind;
} Particle;

typedef struct { float3 acceleration, drift; float density_rate, fastest; } Sums;

float tait_pressure(float density, __constant Fluid *f)
{
    const float b = f->sound_speed * f->sound_speed * f->rest_density / 7.0f;
    const float r = density / f->rest_density, r3 = r * r * r;
    return b * (r3 * r3 * r - 1.0f);
}

Particle fetch(__global const float4 *positions, __global const float4 *velocities, uint i, __constant Fluid *f)
{
    Particle p;
    const float4 a = positions[i], b = velocities[i];
    p.position = a.xyz;
    p.kind = (int)a.w;
    p.velocity = b.xyz;
    p.density = b.w;
    p.pressure = tait_pressure(b.w, f);
    return p;
}

// Wendland's kernel, and its gradient over the distance.
float2 smoothing(float r, float h)
{
    const float q = r / h, t = 1.0f - 0.5f * q, norm = 21.0f / (16.0f * M_PI_F * h * h * h);
    return (float2)(norm * t * t * t * t * (2.0f * q + 1.0f), -5.0f * norm * t * t * t / (h * h));
}

void interact(const Particle *a, const Particle *b, float3 d, float r2, __constant Fluid *f, Sums *s)
{
    const float2 w = smoothing(sqrt(r2), f->h);
    const float3 dv = a->velocity - b->velocity;
    const float approach = dot(dv, d), softened = r2 + 0.01f * f->h * f->h;
    s->density_rate += f->mass * approach * w.y;
    if (b->kind == FLUID)
        s->density_rate += 2.0f * f->diffusion * f->h * f->sound_speed * (a->density - b->density)
                         * r2 / softened * w.y * f->mass / b->density;
    if (a->kind == WALL) return;

    const float mean_density = 0.5f * (a->density + b->density), mu = f->h * approach / softened;
    float term = (a->pressure + b->pressure) / (a->density * b->density);
    if (approach < 0.0f) term -= f->viscosity * f->sound_speed * mu / mean_density;
    s->fastest = fmax(s->fastest, fabs(mu));
    s->acceleration -= f->mass * term * w.y * d;
    if (b->kind == FLUID) {
        s->acceleration -= f->cohesion * w.x * d;
        s->drift -= f->mass / mean_density * w.x * dv;
    }
}

__kernel void sph_forces(__global const float4 *positions, __global const float4 *velocities,
                         __global const uint *cell_start, __global const uint *cell_end,
                         __constant Fluid *fluid, __global float4 *rates, __global float4 *drifts,
                         int cells_x, int cells_y, int cells_z, uint particles)
{
    const uint i = get_global_id(0);
    if (i >= particles) return;
    const Particle me = fetch(positions, velocities, i, fluid);
    const float reach = 2.0f * fluid->h;
    const int3 cells = (int3)(cells_x, cells_y, cells_z);
    const int3 home = convert_int3_rtn(me.position / reach);
    Sums sums = {(float3)(0.0f), (float3)(0.0f), 0.0f, 0.0f};

    for (int dz = -1; dz <= 1; dz++)
        for (int dy = -1; dy <= 1; dy++)
            for (int dx = -1; dx <= 1; dx++) {
                const int3 c = home + (int3)(dx, dy, dz);
                if (any(c < 0) || any(c >= cells)) continue;
                const uint cell = (c.z * cells.y + c.y) * cells.x + c.x, first = cell_start[cell];
                if (first == NO_CELL) continue;
                for (uint j = first; j < cell_end[cell]; j++) {
                    const float3 d = me.position - positions[j].xyz;
                    const float r2 = dot(d, d);
                    if (j == i || r2 >= reach * reach) continue;
                    const Particle other = fetch(positions, velocities, j, fluid);
                    if (me.kind == WALL && other.kind == WALL) continue;
                    interact(&me, &other, d, r2, fluid, &sums);
                }
            }
    if (me.kind == FLUID) sums.acceleration.z -= fluid->gravity;
    rates[i] = (float4)(sums.acceleration, sums.density_rate);
    drifts[i] = (float4)(0.5f * sums.drift, sums.fastest);
}
