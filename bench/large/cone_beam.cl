// Back-projects filtered cone-beam views of a short scan into a volume, in Hounsfield units.
#define Z_PER_ITEM 8
#define VIEWS_PER_BATCH 16

typedef struct {
    float voxel, slice, radius, source_distance;
    float fan_angle, pixel_angle, water, view_step;
} Geometry;

typedef struct { float4 u, v, w; float angle, gain, pad0, pad1; } View;

static float texel(__global const float *view, int u, int v, int2 size)
{
    if (u < 0 || v < 0 || u >= size.x || v >= size.y) return 0.0f;
    return view[mad24(v, size.x, u)];
}

static float sample_view(__global const float *view, float2 at, int2 size)
{
    float2 corner = floor(at), t = at - corner;
    int2 i = convert_int2(corner);
    if (i.x >= 0 && i.y >= 0 && i.x < size.x - 1 && i.y < size.y - 1) {
        __global const float *p = view + i.y * size.x + i.x;
        float2 rows = mix(vload2(0, p), vload2(0, p + size.x), t.y);
        return mix(rows.x, rows.y, t.x);
    }
    return mix(mix(texel(view, i.x, i.y, size), texel(view, i.x + 1, i.y, size), t.x),
               mix(texel(view, i.x, i.y + 1, size), texel(view, i.x + 1, i.y + 1, size), t.x), t.y);
}

// Parker's weight, for rays that a short scan measures twice.
static float redundancy(float beta, float gamma, float delta)
{
    float s;
    if (beta < 2.0f * (delta - gamma))
        s = sin(M_PI_4_F * beta / (delta - gamma));
    else if (beta <= M_PI_F - 2.0f * gamma)
        return 1.0f;
    else if (beta <= M_PI_F + 2.0f * delta)
        s = sin(M_PI_4_F * (M_PI_F + 2.0f * delta - beta) / (delta + gamma));
    else
        return 0.0f;
    return s * s;
}

__kernel void cone_beam(__global const float *projections, __global const View *views,
                        __constant Geometry *geo, __global float *volume, int nviews,
                        int det_u, int det_v, int nx, int ny, int nz)
{
    __local View batch[VIEWS_PER_BATCH];
    const int ix = get_global_id(0), iy = get_global_id(1), iz = get_global_id(2) * Z_PER_ITEM;
    const int lid = get_local_id(1) * get_local_size(0) + get_local_id(0);
    const int2 size = (int2)(det_u, det_v);
    const float4 p = (float4)((ix - 0.5f * (nx - 1)) * geo->voxel, (iy - 0.5f * (ny - 1)) * geo->voxel,
                              (iz - 0.5f * (nz - 1)) * geo->slice, 1.0f);
    const bool inside = ix < nx && iy < ny && length(p.xy) <= geo->radius;
    float sum[Z_PER_ITEM];
    for (int z = 0; z < Z_PER_ITEM; z++) sum[z] = 0.0f;

    for (int first = 0; first < nviews; first += VIEWS_PER_BATCH) {
        const int n = min(VIEWS_PER_BATCH, nviews - first);
        if (lid < n) batch[lid] = views[first + lid];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = 0; inside && i < n; i++) {
            __local const View *m = &batch[i];
            __global const float *view = projections + (size_t)(first + i) * det_u * det_v;
            float3 h = (float3)(dot(m->u, p), dot(m->v, p), dot(m->w, p));
            const float3 step = (float3)(m->u.z, m->v.z, m->w.z) * geo->slice;
            const float gamma = atan((h.x / h.z - 0.5f * (det_u - 1)) * geo->pixel_angle);
            const float weight = m->gain * redundancy(m->angle, gamma, geo->fan_angle);
            if (weight == 0.0f) continue;
#pragma unroll
            for (int z = 0; z < Z_PER_ITEM; z++) {
                const float inv = 1.0f / h.z, magnify = geo->source_distance * inv;
                sum[z] += weight * magnify * magnify * sample_view(view, h.xy * inv, size);
                h += step;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    if (ix >= nx || iy >= ny) return;
    for (int z = 0; z < Z_PER_ITEM && iz + z < nz; z++) {
        float units = 1000.0f * (sum[z] * geo->view_step - geo->water) / geo->water;
        volume[((size_t)(iz + z) * ny + iy) * nx + ix] = inside ? clamp(units, -1024.0f, 3071.0f) : -1024.0f;
    }
}
