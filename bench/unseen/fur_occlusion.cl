// Bakes bent normals and occlusion under fur, with rays through a four-wide tree of capsules.
#define LEAF_FLAG 0x40000000
#define SHORT_STACK 24

struct WideNode { float4 minX, minY, minZ, maxX, maxY, maxZ; int4 child; };
struct Strand { float4 rootAndRadius, tipAndOpacity; };
struct Query { float4 origin, direction; float reach; };

float RadicalInverse(uint bits)
{
	bits = rotate(bits, 16u);
	bits = ((bits & 0x00ff00ffu) << 8) | ((bits >> 8) & 0x00ff00ffu);
	bits = ((bits & 0x0f0f0f0fu) << 4) | ((bits >> 4) & 0x0f0f0f0fu);
	bits = ((bits & 0x33333333u) << 2) | ((bits >> 2) & 0x33333333u);
	bits = ((bits & 0x55555555u) << 1) | ((bits >> 1) & 0x55555555u);
	return bits * 2.3283064e-10f;
}

int4 OverlapChildren(const __global struct WideNode* pNode, const struct Query* q, float4 rcp)
{
	float4 x0 = (pNode->minX - q->origin.x) * rcp.x, x1 = (pNode->maxX - q->origin.x) * rcp.x;
	float4 y0 = (pNode->minY - q->origin.y) * rcp.y, y1 = (pNode->maxY - q->origin.y) * rcp.y;
	float4 z0 = (pNode->minZ - q->origin.z) * rcp.z, z1 = (pNode->maxZ - q->origin.z) * rcp.z;
	float4 enter = max(max(min(x0, x1), min(y0, y1)), max(min(z0, z1), 0.0f));
	float4 leave = min(min(max(x0, x1), max(y0, y1)), min(max(z0, z1), q->reach));
	return select((int4)(-1), pNode->child, islessequal(enter, leave));
}

// How much of the ray a strand stops, from their closest approach.
float Coverage(struct Strand s, const struct Query* q)
{
	float4 root = (float4)(s.rootAndRadius.xyz, 0), axis = (float4)(s.tipAndOpacity.xyz, 0) - root;
	float4 w = root - q->origin;
	float aa = dot(axis, axis), ad = dot(axis, q->direction), wd = dot(w, q->direction);
	float along = clamp((ad * wd - dot(axis, w)) / fmax(aa - ad * ad, 1e-3f * aa), 0.0f, 1.0f);
	float t = clamp(wd + along * ad, 0.0f, q->reach);
	float gap = distance(root + along * axis, q->origin + t * q->direction);
	float radius = s.rootAndRadius.w * (1.0f - 0.7f * along);
	if (gap >= radius)
		return 0.0f;
	return s.tipAndOpacity.w * (1.0f - smoothstep(0.5f * radius, radius, gap));
}

float Transmittance(const __global struct WideNode* pNodes, const __global struct Strand* pStrands,
                    const struct Query* q, __local int* pStack, int stride)
{
	const float4 rcp = 1.0f / select(q->direction, (float4)(1e-8f), fabs(q->direction) < 1e-8f);
	__local int* pTop = pStack;
	float light = 1.0f;
	int item = 0;
	while (item >= 0)
	{
		while (item >= 0 && !(item & LEAF_FLAG))
		{
			int4 hits = OverlapChildren(&pNodes[item], q, rcp);
			if (hits.w >= 0) { *pTop = hits.w; pTop += stride; }
			if (hits.z >= 0) { *pTop = hits.z; pTop += stride; }
			if (hits.y >= 0) { *pTop = hits.y; pTop += stride; }
			item = hits.x >= 0 ? hits.x : pTop == pStack ? -1 : *(pTop -= stride);
		}
		while (item >= 0 && (item & LEAF_FLAG))
		{
			light *= 1.0f - Coverage(pStrands[item ^ LEAF_FLAG], q);
			if (light < 0.05f)
				return 0.0f;
			item = pTop == pStack ? -1 : *(pTop -= stride);
		}
	}
	return (light - 0.05f) / 0.95f;
}

__kernel void fur_occlusion(const __global struct WideNode* pNodes, const __global struct Strand* pStrands,
                            const __global float* pPoints, __global float4* pBaked, int numPoints, int numRays, float reach)
{
	__local int stacks[SHORT_STACK * 64];
	int idx = get_global_id(0);
	if (idx < numPoints)
	{
		const float4 n = (float4)(vload3(2 * idx + 1, pPoints), 0);
		const float flip = copysign(1.0f, n.z), a = -1.0f / (flip + n.z), b = n.x * n.y * a;
		const float4 tangent = (float4)(1.0f + flip * n.x * n.x * a, flip * b, -flip * n.x, 0);
		const float4 bitangent = (float4)(b, flip + n.y * n.y * a, -n.y, 0);
		struct Query q = { (float4)(vload3(2 * idx, pPoints), 0), n, reach };
		float4 bent = 0;
		for (int ray = 0; ray < numRays; ++ray)
		{
			float u = (ray + 0.5f) / numRays, turn = 2.0f * (RadicalInverse(ray) + RadicalInverse(idx));
			q.direction = sqrt(u) * (cospi(turn) * tangent + sinpi(turn) * bitangent) + sqrt(1.0f - u) * n;
			bent += (float4)(q.direction.xyz, 1) * Transmittance(pNodes, pStrands, &q, stacks + get_local_id(0), 64);
		}
		pBaked[idx] = bent / numRays;
	}
}
