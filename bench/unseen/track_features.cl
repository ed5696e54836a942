// Tracks points from one video frame to the next by pyramidal Lucas-Kanade, and checks each one backwards.
#define HALF_WIN 3
#define WIN (2 * HALF_WIN + 1)
#define PATCH (WIN + 2)
#define STATUS_TRACKED 1.0f
#define STATUS_FLAT -1.0f
#define STATUS_OUTSIDE -2.0f
#define STATUS_INCONSISTENT -3.0f

typedef struct { int offset, cols, rows, step; } LevelInfo;

inline bool fits(float2 p, LevelInfo level)
{
    return p.x >= HALF_WIN + 1 && p.y >= HALF_WIN + 1 && p.x < level.cols - HALF_WIN - 2 && p.y < level.rows - HALF_WIN - 2;
}

inline float4 cornerWeights(float2 p)
{
    float a = p.x - floor(p.x), b = p.y - floor(p.y);
    return (float4)((1.f - a) * (1.f - b), a * (1.f - b), (1.f - a) * b, a * b);
}

inline float blend(__global const uchar* p, int step, float4 w)
{
    return p[0] * w.x + p[1] * w.y + p[step] * w.z + p[step + 1] * w.w;
}

float track(__global const uchar* I, __global const uchar* J, __constant LevelInfo* levels, int maxLevel,
            int iters, float2 from, float2* to)
{
    float2 flow = (float2)(0.f, 0.f);
    for (int l = maxLevel; l >= 0; l--)
    {
        const LevelInfo level = levels[l];
        const float2 p = ldexp(from, -l);
        flow *= 2.f;
        if (!fits(p, level))
        {
            if (l == 0) return STATUS_OUTSIDE;
            continue;
        }
        float patch[PATCH][PATCH];
        float2 slope[WIN][WIN];
        float4 w = cornerWeights(p);
        __global const uchar* src = I + level.offset + mad24((int)p.y - HALF_WIN - 1, level.step, (int)p.x - HALF_WIN - 1);
        for (int y = 0; y < PATCH; y++)
            for (int x = 0; x < PATCH; x++)
                patch[y][x] = blend(src + y * level.step + x, level.step, w);

        float A11 = 0.f, A12 = 0.f, A22 = 0.f;
        for (int y = 0; y < WIN; y++)
            for (int x = 0; x < WIN; x++)
            {
                float dx = 3.f * (patch[y][x + 2] + patch[y + 2][x + 2] - patch[y][x] - patch[y + 2][x]) + 10.f * (patch[y + 1][x + 2] - patch[y + 1][x]);
                float dy = 3.f * (patch[y + 2][x] + patch[y + 2][x + 2] - patch[y][x] - patch[y][x + 2]) + 10.f * (patch[y + 2][x + 1] - patch[y][x + 1]);
                const float2 g = slope[y][x] = (float2)(dx, dy) / 32.f;
                A11 = mad(g.x, g.x, A11);
                A12 = mad(g.x, g.y, A12);
                A22 = mad(g.y, g.y, A22);
            }
        if (A11 + A22 - sqrt((A11 - A22) * (A11 - A22) + 4.f * A12 * A12) < 2.f * WIN * WIN)
        {
            if (l == 0) return STATUS_FLAT;
            continue;
        }
        const float D = 1.f / (A11 * A22 - A12 * A12);

        for (int k = 0; k < iters; k++)
        {
            const float2 q = p + flow;
            if (!fits(q, level)) return STATUS_OUTSIDE;
            w = cornerWeights(q);
            src = J + level.offset + mad24((int)q.y - HALF_WIN, level.step, (int)q.x - HALF_WIN);
            float2 b = 0.f;
            for (int y = 0; y < WIN; y++, src += level.step)
                for (int x = 0; x < WIN; x++)
                    b += (blend(src + x, level.step, w) - patch[y + 1][x + 1]) * slope[y][x];
            const float2 delta = (float2)(A12 * b.y - A22 * b.x, A12 * b.x - A11 * b.y) * D;
            flow += delta;
            if (fabs(delta.x) < 0.01f && fabs(delta.y) < 0.01f) break;
        }
    }
    *to = from + flow;
    return STATUS_TRACKED;
}

__kernel void track_features(__global const uchar* prev, __global const uchar* next, __constant LevelInfo* levels,
                             __global const float2* points, __global float* motion, int count, int maxLevel, int iters)
{
    const int i = get_global_id(0);
    if (i >= count) return;
    float2 there = points[i], back;
    float status = track(prev, next, levels, maxLevel, iters, points[i], &there);
    if (status > 0.f && (track(next, prev, levels, maxLevel, iters, there, &back) < 0.f || distance(back, points[i]) > 0.5f))
        status = STATUS_INCONSISTENT;
    vstore3((float3)(there - points[i], status), i, motion);
}
