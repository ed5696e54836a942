// Follows neutrons through a lattice of fuel pins by delta tracking, with cross sections from nuclide tables.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define PINS 17
#define PITCH 1.26
#define HASH_BINS 128
#define LOG_E_MIN (-12.0)
#define LOG_E_SPAN 29.0
#define THERMAL 0.0253

enum material { FUEL, CLAD, WATER };
enum fate { ALIVE, CAPTURED, FISSIONED, LEAKED };

typedef struct { double energy, elastic, capture, fission; } GridPoint;
typedef struct { double density, mass; long nuclide; } Ingredient;
typedef struct { double elastic, capture, fission; } CrossSection;
typedef struct {
	__global const GridPoint * grid;
	__global const int * bin_start;
	int points;
} Library;

double prn(ulong * seed)
{
	*seed = (2806196910506780709UL * *seed + 1UL) & 0x7FFFFFFFFFFFFFFFUL;
	return ((double) (*seed >> 11) + 0.5) * 0x1p-52;
}

CrossSection micro_xs(Library lib, long nuclide, int bin, double E)
{
	__global const GridPoint * g = lib.grid + nuclide * lib.points;
	long lower = lib.bin_start[nuclide * (HASH_BINS + 1) + bin];
	long upper = lib.bin_start[nuclide * (HASH_BINS + 1) + bin + 1] + 1;
	while( upper - lower > 1 )
	{
		long middle = lower + (upper - lower) / 2;
		if( g[middle].energy > E ) upper = middle;
		else lower = middle;
	}
	GridPoint a = g[lower], b = g[lower + 1];
	double f = (E - a.energy) / (b.energy - a.energy);
	CrossSection xs = { a.elastic + f * (b.elastic - a.elastic), a.capture + f * (b.capture - a.capture),
	                    a.fission + f * (b.fission - a.fission) };
	return xs;
}

enum material find_material(const double * r, __constant uchar * has_fuel)
{
	int i = (int) (r[0] / PITCH), j = (int) (r[1] / PITCH);
	double x = r[0] - (i + 0.5) * PITCH, y = r[1] - (j + 0.5) * PITCH, rr = x * x + y * y;
	if( rr > 0.2256 ) return WATER;
	if( rr > 0.1681 ) return CLAD;
	return has_fuel[min(j, PINS - 1) * PINS + min(i, PINS - 1)] ? FUEL : WATER;
}

void isotropic(double * u, ulong * seed)
{
	double a, b, s;
	do {
		a = 2.0 * prn(seed) - 1.0;
		b = 2.0 * prn(seed) - 1.0;
	} while( (s = a * a + b * b) >= 1.0 );
	u[0] = 2.0 * a * sqrt(1.0 - s);
	u[1] = 2.0 * b * sqrt(1.0 - s);
	u[2] = 1.0 - 2.0 * s;
}

double elastic_scatter(double * u, double E, double A, ulong * seed)
{
	double w[3], speed = 0.0;
	isotropic(w, seed);
	for( int d = 0; d < 3; d++ ) { u[d] = (u[d] + A * w[d]) / (A + 1.0); speed += u[d] * u[d]; }
	for( int d = 0; d < 3; d++ ) u[d] /= sqrt(speed);
	return fmax(E * speed, THERMAL * (0.5 + prn(seed)));
}

__kernel void reactor_neutrons(__global const GridPoint * grid, __global const int * bin_start, int points,
                               __global const Ingredient * ingredients, __constant int * recipe_start,
                               __global const double * majorant, __constant uchar * has_fuel,
                               __global double * sites, __global int * fates, uint particles)
{
	const Library lib = { grid, bin_start, points };
	const size_t p = get_global_id(0);
	if( p >= particles ) return;
	ulong seed = (p + 1) * 0x9E3779B97F4A7C15UL;
	double r[3], u[3];
	for( int d = 0; d < 3; d++ ) r[d] = prn(&seed) * PINS * PITCH;
	double E = 1.0e3 - 1.3e6 * log(prn(&seed));
	isotropic(u, &seed);
	enum fate fate = ALIVE;

	while( fate == ALIVE )
	{
		int bin = clamp((int) ((log(E) - LOG_E_MIN) * (HASH_BINS / LOG_E_SPAN)), 0, HASH_BINS - 1);
		double distance = -log(prn(&seed)) / majorant[bin];
		for( int d = 0; d < 3; d++ ) r[d] += distance * u[d];
		for( int d = 0; d < 2; d++ ) r[d] -= PINS * PITCH * floor(r[d] / (PINS * PITCH));
		if( r[2] < -10.0 || r[2] > 30.0 ) { fate = LEAKED; break; }

		enum material mat = find_material(r, has_fuel);
		double cutoff = prn(&seed) * majorant[bin];
		for( int i = recipe_start[mat]; i < recipe_start[mat + 1]; i++ )
		{
			Ingredient in = ingredients[i];
			CrossSection xs = micro_xs(lib, in.nuclide, bin, E);
			if( (cutoff -= in.density * xs.elastic) < 0.0 ) E = elastic_scatter(u, E, in.mass, &seed);
			else if( (cutoff -= in.density * xs.capture) < 0.0 ) fate = CAPTURED;
			else if( (cutoff -= in.density * xs.fission) < 0.0 ) fate = FISSIONED;
			else continue;
			break;
		}
	}
	for( int d = 0; d < 3; d++ ) sites[4 * p + d] = r[d];
	sites[4 * p + 3] = log(E);
	fates[p] = fate;
}
