// Develops a Bayer mosaic: mends hot pixels, interpolates along edges, and applies colour and tone.
#define TILE 16
#define APRON 3
#define SPAN (TILE + 2 * APRON)
#define RED 0
#define GREEN 1
#define BLUE 2
#define RAW(dx, dy) raw[(y + (dy)) * SPAN + x + (dx)]
#define GRN(dx, dy) green[(y + (dy)) * SPAN + x + (dx)]
#define DIFF(dx, dy) (RAW(dx, dy) - GRN(dx, dy))

typedef struct { float black, white, gains[3], matrix[9], vignette, exposure; } Camera;

int colour_at(int x, int y, uint pattern) { return (pattern >> (2 * ((y & 1) * 2 + (x & 1)))) & 3; }

int mirror(int i, int n) { return i < 0 ? -i : i >= n ? 2 * n - 2 - i : i; }

float read_site(global const ushort *in, int x, int y, int w, int h)
{
    const int value = in[mirror(y, h) * w + mirror(x, w)];
    if (value < 15000) return value;
    int brightest = 0;
    for (int i = 0; i < 4; i++) {
        int sx = x + (i == 0 ? -2 : i == 1 ? 2 : 0), sy = y + (i == 2 ? -2 : i == 3 ? 2 : 0);
        brightest = max(brightest, (int)in[mirror(sy, h) * w + mirror(sx, w)]);
    }
    return value > 2 * brightest ? brightest : value;
}

float guess_green(local const float *raw, int x, int y)
{
    const float bend_h = 2 * RAW(0, 0) - RAW(-2, 0) - RAW(2, 0), bend_v = 2 * RAW(0, 0) - RAW(0, -2) - RAW(0, 2);
    const float edge_h = fabs(RAW(-1, 0) - RAW(1, 0)) + fabs(bend_h);
    const float edge_v = fabs(RAW(0, -1) - RAW(0, 1)) + fabs(bend_v);
    const float along_h = 0.5f * (RAW(-1, 0) + RAW(1, 0)) + 0.25f * bend_h;
    const float along_v = 0.5f * (RAW(0, -1) + RAW(0, 1)) + 0.25f * bend_v;
    return mix(along_h, along_v, smoothstep(0.3f, 0.7f, (edge_h + 1e-4f) / (edge_h + edge_v + 2e-4f)));
}

float encode_srgb(float v) { return v <= 0.0031308f ? 12.92f * v : 1.055f * powr(v, 1.0f / 2.4f) - 0.055f; }

kernel void raw_develop(global const ushort *in, global float4 *picture, constant Camera *camera,
                        int width, int height, uint pattern, local float *raw, local float *green)
{
    const int x0 = get_group_id(0) * TILE - APRON, y0 = get_group_id(1) * TILE - APRON;
    const int lid = get_local_id(1) * TILE + get_local_id(0);

    for (int i = lid; i < SPAN * SPAN; i += TILE * TILE) {
        const int sx = x0 + i % SPAN, sy = y0 + i / SPAN;
        const float level = (read_site(in, sx, sy, width, height) - camera->black) / (camera->white - camera->black);
        raw[i] = fmax(level, 0.0f) * camera->gains[colour_at(sx, sy, pattern)];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = lid; i < (TILE + 2) * (TILE + 2); i += TILE * TILE) {
        const int x = APRON - 1 + i % (TILE + 2), y = APRON - 1 + i / (TILE + 2);
        GRN(0, 0) = colour_at(x0 + x, y0 + y, pattern) == GREEN ? RAW(0, 0) : guess_green(raw, x, y);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const int x = get_local_id(0) + APRON, y = get_local_id(1) + APRON, gx = x0 + x, gy = y0 + y;
    if (gx >= width || gy >= height) return;
    const int here = colour_at(gx, gy, pattern);
    float rgb[3];
    rgb[GREEN] = GRN(0, 0);
    if (here == GREEN) {
        const int beside = colour_at(gx + 1, gy, pattern);
        rgb[beside] = GRN(0, 0) + 0.5f * (DIFF(-1, 0) + DIFF(1, 0));
        rgb[2 - beside] = GRN(0, 0) + 0.5f * (DIFF(0, -1) + DIFF(0, 1));
    } else {
        rgb[here] = RAW(0, 0);
        rgb[2 - here] = GRN(0, 0) + 0.25f * (DIFF(-1, -1) + DIFF(1, -1) + DIFF(-1, 1) + DIFF(1, 1));
    }

    const float2 off_centre = (float2)(gx, gy) / (float2)(width, height) - 0.5f;
    const float3 seen = (float3)(rgb[RED], rgb[GREEN], rgb[BLUE])
                      * camera->exposure * (1.0f + camera->vignette * dot(off_centre, off_centre));
    float3 c = fmax((float3)(dot(vload3(0, camera->matrix), seen), dot(vload3(1, camera->matrix), seen),
                             dot(vload3(2, camera->matrix), seen)), 0.0f);
    const float peak = fmax(c.x, fmax(c.y, c.z));
    if (peak > 0.8f) c *= (0.8f + 0.2f * tanh((peak - 0.8f) * 5.0f)) / peak;
    picture[gy * width + gx] = (float4)(encode_srgb(c.x), encode_srgb(c.y), encode_srgb(c.z), 1.0f);
}
