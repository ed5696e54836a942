// Traces paths through a triangle BVH with matte, metal and glass surfaces, a sun and a sky.
#define STACK_SIZE 32
#define EPS 1e-3f
#define MAX_BOUNCES 4

enum { MATTE, METAL, GLASS, LAMP };

typedef struct { float lo[3]; int first; float hi[3]; int count; } Node;
typedef struct { float4 v0, e1, e2; } Triangle; /* v0.w is the material */
typedef struct { float r, g, b, roughness, ior, type; } Material;
typedef struct { float3 o, d, inv; } Ray;
typedef struct { float t; int prim; } Hit;

static float rnd(uint *state)
{
    *state = *state * 747796405u + 2891336453u;
    uint w = ((*state >> ((*state >> 28) + 4u)) ^ *state) * 277803737u;
    return (float)(((w >> 22) ^ w) >> 8) * 0x1p-24f;
}

static Ray make_ray(float3 o, float3 d)
{
    Ray r;
    r.o = o;
    r.d = d;
    r.inv = 1.0f / copysign(fmax(fabs(d), 1e-12f), d);
    return r;
}

static float box_distance(__global const Node *n, const Ray *r, float tmax)
{
    float3 a = (vload3(0, n->lo) - r->o) * r->inv, b = (vload3(0, n->hi) - r->o) * r->inv;
    float3 lo = fmin(a, b), hi = fmax(a, b);
    float t0 = fmax(fmax(lo.x, lo.y), fmax(lo.z, 0.0f));
    float t1 = fmin(fmin(hi.x, hi.y), fmin(hi.z, tmax));
    return t0 <= t1 ? t0 : MAXFLOAT;
}

static bool hit_triangle(__global const Triangle *tri, const Ray *r, float *t)
{
    float3 p = cross(r->d, tri->e2.xyz);
    float det = dot(tri->e1.xyz, p);
    if (fabs(det) < 1e-9f) return false;
    float inv = 1.0f / det;
    float3 s = r->o - tri->v0.xyz;
    float u = dot(s, p) * inv;
    if (u < 0.0f || u > 1.0f) return false;
    float3 q = cross(s, tri->e1.xyz);
    float v = dot(r->d, q) * inv;
    if (v < 0.0f || u + v > 1.0f) return false;
    float d = dot(tri->e2.xyz, q) * inv;
    if (d <= EPS || d >= *t) return false;
    *t = d;
    return true;
}

static Hit trace(__global const Node *nodes, __global const Triangle *tris, const Ray *ray, bool shadow)
{
    Hit hit = {1e30f, -1};
    int stack[STACK_SIZE], sp = 0, cur = 0;
    for (;;) {
        __global const Node *node = nodes + cur;
        if (node->count > 0) {
            for (int i = 0; i < node->count; i++) {
                if (hit_triangle(tris + node->first + i, ray, &hit.t)) {
                    hit.prim = node->first + i;
                    if (shadow) return hit;
                }
            }
        } else {
            int a = node->first, b = a + 1;
            float da = box_distance(nodes + a, ray, hit.t), db = box_distance(nodes + b, ray, hit.t);
            if (db < da) { float t = da; da = db; db = t; a++; b--; }
            if (da != MAXFLOAT) {
                if (db != MAXFLOAT) stack[sp++] = b;
                cur = a;
                continue;
            }
        }
        if (sp == 0) break;
        cur = stack[--sp];
    }
    return hit;
}

static float3 cosine_direction(float3 n, uint *seed)
{
    float phi = 2.0f * M_PI_F * rnd(seed);
    float r2 = rnd(seed), r = sqrt(r2);
    float3 t = normalize(cross(fabs(n.x) > 0.5f ? (float3)(0, 1, 0) : (float3)(1, 0, 0), n));
    return normalize(t * (r * cos(phi)) + cross(n, t) * (r * sin(phi)) + n * sqrt(1.0f - r2));
}

static float3 reflect(float3 d, float3 n) { return d - 2.0f * dot(d, n) * n; }

__kernel void path_trace(__global const Node *nodes, __global const Triangle *tris,
                         __constant Material *materials, __global float4 *film,
                         const int width, const int height, const uint frame)
{
    const int px = get_global_id(0), py = get_global_id(1);
    if (px >= width || py >= height) return;
    uint seed = (uint)(py * width + px) * 9781u + frame * 6271u;
    const float3 sun = normalize((float3)(0.4f, 0.8f, -0.3f));
    float sx = (px + rnd(&seed)) / width - 0.5f;
    float sy = (py + rnd(&seed)) / height - 0.5f;
    Ray ray = make_ray((float3)(0, 3.5f, -7), normalize((float3)(sx, -0.42f - 0.75f * sy, 1)));
    float3 radiance = 0.0f, throughput = 1.0f;

    for (int bounce = 0; bounce < MAX_BOUNCES; bounce++) {
        Hit hit = trace(nodes, tris, &ray, false);
        if (hit.prim < 0) {
            radiance += throughput * mix((float3)(0.9f), (float3)(0.3f, 0.5f, 1.0f), 0.5f * ray.d.y + 0.5f);
            break;
        }
        Triangle tri = tris[hit.prim];
        Material m = materials[(int)tri.v0.w];
        float3 colour = (float3)(m.r, m.g, m.b), p = ray.o + hit.t * ray.d, next;
        float3 n = normalize(cross(tri.e1.xyz, tri.e2.xyz));
        bool inside = dot(n, ray.d) > 0.0f;
        if (inside) n = -n;

        switch ((int)m.type) {
        case LAMP:
            film[py * width + px] = (float4)(radiance + throughput * colour, 1.0f);
            return;
        case METAL:
            next = normalize(reflect(ray.d, n) + m.roughness * cosine_direction(n, &seed));
            break;
        case GLASS: {
            float eta = inside ? m.ior : 1.0f / m.ior, c = -dot(ray.d, n);
            float k = 1.0f - eta * eta * (1.0f - c * c);
            float r0 = pown((1.0f - m.ior) / (1.0f + m.ior), 2);
            if (k < 0.0f || rnd(&seed) < r0 + (1.0f - r0) * pow(fabs(1.0f - c), 5.0f))
                next = reflect(ray.d, n);
            else
                next = eta * ray.d + (eta * c - sqrt(k)) * n;
            break;
        }
        default:
            if (dot(n, sun) > 0.0f) {
                Ray feeler = make_ray(p + EPS * n, sun);
                if (trace(nodes, tris, &feeler, true).prim < 0)
                    radiance += throughput * colour * (2.0f * dot(n, sun));
            }
            next = cosine_direction(n, &seed);
        }
        throughput *= colour;
        if (bounce >= 2) {
            float survive = fmax(throughput.x, fmax(throughput.y, throughput.z));
            if (rnd(&seed) >= survive) break;
            throughput /= survive;
        }
        ray = make_ray(p + EPS * next, next);
    }
    film[py * width + px] = (float4)(radiance, 1.0f);
}
