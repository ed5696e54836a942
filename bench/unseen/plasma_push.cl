// Pushes relativistic particles through staggered fields, and deposits their charge-conserving current by tiles.
#define TILE 8
#define GUARD 3
#define SPAN (TILE + 2 * GUARD)
#define FIXED 65536.0f

typedef struct { float x, y, ux, uy, uz, w; } particle;

enum { EX, EY, EZ, BX, BY, BZ, COMPONENTS };

// The quadratic shape at the three nodes round x. Returns the first of them.
static int shape(float x, float s[3])
{
    const float node = floor(x + 0.5f), d = x - node;
    s[0] = 0.5f * (0.5f - d) * (0.5f - d);
    s[1] = 0.75f - d * d;
    s[2] = 0.5f * (0.5f + d) * (0.5f + d);
    return (int)node - 1;
}

static float gather(local const float *field, float x, float y)
{
    float sx[3], sy[3], value = 0.0f;
    const int i0 = shape(x, sx), j0 = shape(y, sy);
    for (int j = 0; j < 3; j++)
        for (int i = 0; i < 3; i++)
            value += sx[i] * sy[j] * field[(j0 + j) * SPAN + i0 + i];
    return value;
}

static float3 boris(float3 u, float3 e, float3 b, float half_kick)
{
    u += half_kick * e;
    const float3 t = b * (half_kick * rsqrt(1.0f + dot(u, u)));
    u += cross(u + cross(u, t), t) * (2.0f / (1.0f + dot(t, t)));
    return u + half_kick * e;
}

static void add_current(volatile local int *j, float amount)
{
    const int fixed = convert_int_rte(amount * FIXED);
    if (fixed != 0) atomic_add(j, fixed);
}

static void deposit(volatile local int *current, float2 from, float2 to, float q, float vz, float dt)
{
    float x0[5] = {0}, y0[5] = {0}, dx[5] = {0}, dy[5] = {0}, column[5] = {0};
    const int i0 = shape(from.x, x0 + 1) - 1, j0 = shape(from.y, y0 + 1) - 1;
    shape(to.x, dx + ((int)floor(to.x + 0.5f) - 1 - i0));
    shape(to.y, dy + ((int)floor(to.y + 0.5f) - 1 - j0));
    for (int i = 0; i < 5; i++) {
        dx[i] -= x0[i];
        dy[i] -= y0[i];
    }
    for (int j = 0; j < 5; j++) {
        float row = 0.0f;
        for (int i = 0; i < 5; i++) {
            volatile local int *cell = current + 3 * ((j0 + j) * SPAN + i0 + i);
            row -= q / dt * dx[i] * (y0[j] + 0.5f * dy[j]);
            column[i] -= q / dt * dy[j] * (x0[i] + 0.5f * dx[i]);
            add_current(cell, row);
            add_current(cell + 1, column[i]);
            add_current(cell + 2, q * vz * (x0[i] * y0[j] + 0.5f * (dx[i] * y0[j] + x0[i] * dy[j]) + dx[i] * dy[j] / 3.0f));
        }
    }
}

kernel void plasma_push(global const particle *in, global particle *out, global const int *tile_start,
                        global const float *fields, global int *current, int nx, int ny, float dt, float charge_to_mass)
{
    local float f[COMPONENTS][SPAN * SPAN];
    local int j_tile[3 * SPAN * SPAN];
    const int tile = get_group_id(0), lid = get_local_id(0), n = get_local_size(0);
    const int left = tile % (nx / TILE) * TILE - GUARD, bottom = tile / (nx / TILE) * TILE - GUARD;
#define GLOBAL_CELL(k) ((bottom + (k) / SPAN + ny) % ny * nx + (left + (k) % SPAN + nx) % nx)

    for (int k = lid; k < SPAN * SPAN; k += n) {
        for (int c = 0; c < COMPONENTS; c++) f[c][k] = fields[c * nx * ny + GLOBAL_CELL(k)];
        j_tile[3 * k] = j_tile[3 * k + 1] = j_tile[3 * k + 2] = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // Positions count from the tile's corner.
    for (int ip = tile_start[tile] + lid; ip < tile_start[tile + 1]; ip += n) {
        const particle p = in[ip];
        const float x = p.x + GUARD, y = p.y + GUARD, xs = x - 0.5f, ys = y - 0.5f;
        const float3 e = (float3)(gather(f[EX], xs, y), gather(f[EY], x, ys), gather(f[EZ], x, y));
        const float3 b = (float3)(gather(f[BX], x, ys), gather(f[BY], xs, y), gather(f[BZ], xs, ys));
        const float3 u = boris((float3)(p.ux, p.uy, p.uz), e, b, 0.5f * dt * charge_to_mass);
        const float3 v = u * rsqrt(1.0f + dot(u, u));
        const float2 to = (float2)(x, y) + dt * v.xy;
        deposit(j_tile, (float2)(x, y), to, p.w, v.z, dt);
        out[ip] = (particle){to.x - GUARD, to.y - GUARD, u.x, u.y, u.z, p.w};
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int k = lid; k < 3 * SPAN * SPAN; k += n)
        if (j_tile[k]) atomic_add(&current[3 * GLOBAL_CELL(k / 3) + k % 3], j_tile[k]);
}
