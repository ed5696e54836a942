// The distance between pairs of rigid shapes in a physics scene, by the GJK algorithm.
#define SHAPE_SPHERE   0
#define SHAPE_BOX      1
#define SHAPE_CAPSULE  2
#define SHAPE_HULL     3
#define MAX_ITERATIONS 24

typedef float4 Quat;
typedef struct { float4 m_pos; Quat m_orn; float4 m_size; int m_type, m_firstVertex, m_numVertices, m_mask; } Body;
typedef struct { float4 m_points[4]; int m_count; } Simplex;

__inline float dot3(float4 a, float4 b) { return dot(a.xyz, b.xyz); }
__inline Quat quatInvert(Quat q) { return (Quat)(-q.xyz, q.w); }
__inline float4 quatRotate(Quat q, float4 v) { float4 t = 2.f * cross(q, v); return v + q.w * t + cross(q, t); }

float4 support(const Body* body, __global const float4* vertices, float4 worldDir)
{
	const float4 dir = quatRotate(quatInvert(body->m_orn), worldDir);
	float4 p = (float4)(0.f);
	switch (body->m_type)
	{
		case SHAPE_BOX: p.xyz = copysign(body->m_size.xyz, dir.xyz); break;
		case SHAPE_CAPSULE: p.y = dir.y < 0.f ? -body->m_size.y : body->m_size.y; break;
		case SHAPE_HULL:
		{
			float maxDot = -FLT_MAX;
			for (int i = 0; i < body->m_numVertices; i++)
			{
				const float4 v = vertices[body->m_firstVertex + i];
				if (dot3(v, dir) > maxDot) { maxDot = dot3(v, dir); p = v; }
			}
		}
	}
	return body->m_pos + quatRotate(body->m_orn, p);
}

float4 closestOnSegment(float4 a, float4 b, Simplex* out)
{
	const float4 ab = b - a;
	const float t = -dot3(a, ab), len = dot3(ab, ab);
	out->m_count = 1;
	if (t <= 0.f) return out->m_points[0] = a;
	if (t >= len) return out->m_points[0] = b;
	out->m_points[0] = a; out->m_points[1] = b; out->m_count = 2;
	return a + ab * (t / len);
}

float4 closestOnTriangle(float4 a, float4 b, float4 c, Simplex* out)
{
	const float4 corners[3] = { a, b, c }, n = cross(b - a, c - a);
	float4 best = (float4)(1e18f);
	bool inside = true;
	for (int e = 0; e < 3; e++)
	{
		const float4 p = corners[e], q = corners[e == 2 ? 0 : e + 1];
		if (dot3(cross(p, q), n) > 0.f) continue;
		Simplex edge;
		const float4 v = closestOnSegment(p, q, &edge);
		if (dot3(v, v) < dot3(best, best)) { best = v; *out = edge; }
		inside = false;
	}
	if (!inside) return best;
	out->m_points[0] = a; out->m_points[1] = b; out->m_points[2] = c; out->m_count = 3;
	return n * (dot3(n, a) / dot3(n, n));
}

float4 closestOnTetrahedron(Simplex* s)
{
	const Simplex whole = *s;
	float4 best = (float4)(0.f);
	float bestSq = FLT_MAX;
	for (int f = 0; f < 4; f++)
	{
		const float4 a = whole.m_points[f], b = whole.m_points[(f + 1) & 3], c = whole.m_points[(f + 2) & 3];
		const float4 n = cross(b - a, c - a);
		if (dot3(n, a) * dot3(n, whole.m_points[(f + 3) & 3] - a) < -1e-7f) continue;
		Simplex face;
		const float4 v = closestOnTriangle(a, b, c, &face);
		if (dot3(v, v) < bestSq) { bestSq = dot3(v, v); best = v; *s = face; }
	}
	return best;
}

// m_size.w is the radius that rounds a shape.
__kernel void convex_pairs(__global const int2* pairs, __global const Body* bodies, __global const float4* vertices,
                           __global float* gaps, int numPairs)
{
	const int i = get_global_id(0);
	if (i >= numPairs) return;
	const Body A = bodies[pairs[i].x], B = bodies[pairs[i].y];
	if (!(A.m_mask & B.m_mask)) { gaps[i] = -1.f; return; }

	Simplex s;
	s.m_count = 1;
	float4 v = s.m_points[0] = support(&A, vertices, B.m_pos - A.m_pos) - support(&B, vertices, A.m_pos - B.m_pos);
	float distSq = dot3(v, v);
	for (int iter = 0; iter < MAX_ITERATIONS && distSq > 1e-6f && s.m_count < 4; iter++)
	{
		const float4 w = support(&A, vertices, -v) - support(&B, vertices, v);
		if (distSq - dot3(v, w) <= 1e-4f * distSq) break;
		s.m_points[s.m_count++] = w;
		if (s.m_count == 2) v = closestOnSegment(s.m_points[0], w, &s);
		else if (s.m_count == 3) v = closestOnTriangle(s.m_points[0], s.m_points[1], w, &s);
		else v = closestOnTetrahedron(&s);
		if (dot3(v, v) >= distSq) break;
		distSq = dot3(v, v);
	}
	gaps[i] = fmax(sqrt(distSq) - A.m_size.w - B.m_size.w, 0.f);
}
