// One list-mode PET update: projects each event along its line with time of flight, and spreads the ratio back.
#define CRYSTALS_PER_RING 448u
#define RING_RADIUS 330.f
#define RING_PITCH 5.3f
#define TOF_BIN_MM 12.f
#define TOF_SIGMA 32.f
#define QUANTUM 16384.f
#define FORWARD 0
#define BACKWARD 1

typedef struct Volume_ {
	int N[3];
	float d[3], b[3];
} Volume;

float3 crystalPosition(const uint id, const uint rings) {
	const uint ring = id / CRYSTALS_PER_RING, around = id % CRYSTALS_PER_RING;
	const float angle = (around / 16u) * (2.f * M_PI_F / 28.f), across = ((around % 16u) - 7.5f) * 4.5f;
	const float c = cos(angle), s = sin(angle);
	return (float3)(RING_RADIUS * c - across * s, RING_RADIUS * s + across * c, (ring - 0.5f * (rings - 1u)) * RING_PITCH);
}

bool clipToVolume(const Volume* vol, const float* start, const float* dir, float* tMin, float* tMax) {
	for (int a = 0; a < 3; a++) {
		const float lo = vol->b[a] - start[a], hi = lo + vol->N[a] * vol->d[a];
		if (fabs(dir[a]) < 1e-6f) {
			if (lo > 0.f || hi <= 0.f)
				return false;
			continue;
		}
		*tMin = fmax(*tMin, fmin(lo / dir[a], hi / dir[a]));
		*tMax = fmin(*tMax, fmax(lo / dir[a], hi / dir[a]));
	}
	return *tMin < *tMax;
}

float traverse(const int mode, const Volume* vol, const float* start, const float* dir, float t, const float tMax,
	const float centre, const float ratio, const __global float* d_image, __global uint* d_update) {
	int index[3], step[3];
	float tNext[3], tStep[3], sum = 0.f;
	for (int a = 0; a < 3; a++) {
		index[a] = clamp(convert_int_rtn((start[a] + t * dir[a] - vol->b[a]) / vol->d[a]), 0, vol->N[a] - 1);
		step[a] = dir[a] > 0.f ? 1 : -1;
		if (fabs(dir[a]) < 1e-6f) {
			tNext[a] = tStep[a] = 1e9f;
		}
		else {
			tNext[a] = (vol->b[a] + (index[a] + (step[a] > 0)) * vol->d[a] - start[a]) / dir[a];
			tStep[a] = vol->d[a] / fabs(dir[a]);
		}
	}
	while (t < tMax) {
		const int a = tNext[0] < tNext[1] ? (tNext[0] < tNext[2] ? 0 : 2) : (tNext[1] < tNext[2] ? 1 : 2);
		const float leave = fmin(tNext[a], tMax), z = (0.5f * (t + leave) - centre) / TOF_SIGMA;
		const float weight = fmax(leave - t, 0.f) * exp(-0.5f * z * z) * (0.39894228f / TOF_SIGMA);
		const int voxel = index[0] + vol->N[0] * (index[1] + vol->N[1] * index[2]);
		if (mode == FORWARD)
			sum += weight * d_image[voxel];
		else
			atomic_add(&d_update[voxel], convert_uint_sat_rte(weight * ratio * QUANTUM));
		t = leave;
		tNext[a] += tStep[a];
		index[a] += step[a];
		if (index[a] < 0 || index[a] >= vol->N[a])
			break;
	}
	return sum;
}

__kernel void pet_events(const __global ulong* d_events, const __global float* d_efficiency, const __global float* d_image,
	__constant Volume* d_volume, __global uint* d_update, __global float* d_expected, const uint rings, const float randoms, const long nEvents) {
	const long idx = get_global_id(0);
	if (idx >= nEvents)
		return;
	const ulong word = d_events[idx];
	if (word >> 63) // a time mark
		return;
	const uint first = word & 0xFFFFF, second = (word >> 20) & 0xFFFFF;
	const char tofBin = as_char((uchar)(word >> 40));
	const Volume vol = *d_volume;
	const float3 p1 = crystalPosition(first, rings), p2 = crystalPosition(second, rings);
	const float L = distance(p1, p2), centre = 0.5f * L + tofBin * TOF_BIN_MM;
	float start[3], dir[3], tMin = centre - 3.f * TOF_SIGMA, tMax = centre + 3.f * TOF_SIGMA;
	vstore3(p1, 0, start);
	vstore3((p2 - p1) / L, 0, dir);
	if (!clipToVolume(&vol, start, dir, &tMin, &tMax))
		return;
	const float sensitivity = d_efficiency[first] * d_efficiency[second];
	const float expected = sensitivity * traverse(FORWARD, &vol, start, dir, tMin, tMax, centre, 0.f, d_image, d_update) + randoms;
	d_expected[idx] = expected;
	traverse(BACKWARD, &vol, start, dir, tMin, tMax, centre, sensitivity / expected, d_image, d_update);
}
