// Tersoff's three-body energy of silicon, and the force along each bond of a neighbour list, in doubles.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define numtyp double
#define numtyp3 double3
#define ucl_inline static inline
#define GLOBAL_ID_X ((int)get_global_id(0))
#define MAX_SHORT 12

typedef struct {
  numtyp biga, bigb, lam1, lam2, lam3, beta, powern, c, d, h, bigr, bigd;
} tersoff_t;

ucl_inline numtyp ters_fc(numtyp r, const tersoff_t *p, numtyp *deriv) {
  *deriv = 0.0;
  if (r < p->bigr - p->bigd) return 1.0;
  if (r > p->bigr + p->bigd) return 0.0;
  const numtyp arg = M_PI_2 * (r - p->bigr) / p->bigd;
  *deriv = -M_PI_4 / p->bigd * cos(arg);
  return 0.5 * (1.0 - sin(arg));
}

ucl_inline numtyp ters_angle(numtyp costheta, const tersoff_t *p, numtyp *deriv) {
  const numtyp cc = p->c * p->c, dd = p->d * p->d, x = costheta - p->h, inv = 1.0 / (dd + x * x);
  *deriv = 2.0 * cc * x * inv * inv;
  return 1.0 + cc * x * x * inv / dd;
}

ucl_inline numtyp ters_stretch(numtyp dr, const tersoff_t *p, numtyp *deriv) {
  const numtyp x = p->lam3 * dr, arg = x * x * x;
  const numtyp e = arg > 69.0 ? 1e30 : arg < -69.0 ? 0.0 : exp(arg);
  *deriv = 3.0 * p->lam3 * x * x * e;
  return e;
}

ucl_inline numtyp ters_bij(numtyp zeta, const tersoff_t *p, numtyp *deriv) {
  if (p->beta * zeta < 1e-12) { *deriv = 0.0; return 1.0; }
  const numtyp t = pow(p->beta * zeta, p->powern), b = pow(1.0 + t, -0.5 / p->powern);
  *deriv = -0.5 * b * t / ((1.0 + t) * zeta);
  return b;
}

__kernel void bond_order(const __global numtyp *restrict x_, const __global int *restrict dev_nbor,
                         const __global tersoff_t *restrict param, const __global numtyp *restrict box_,
                         __global numtyp *restrict bond_force, __global numtyp *restrict engv,
                         const int inum, const int max_nbors) {
  const int ii = GLOBAL_ID_X;
  if (ii >= inum) return;
  const tersoff_t p = *param;
  const numtyp3 box = vload3(0, box_), xi = vload3(ii, x_);
  const numtyp cutsq = (p.bigr + p.bigd) * (p.bigr + p.bigd);
  numtyp3 unit[MAX_SHORT], f[MAX_SHORT];
  numtyp len[MAX_SHORT], energy = 0.0;
  int slot[MAX_SHORT], nshort = 0;

  for (int n = 0; n < max_nbors && nshort < MAX_SHORT; n++) {
    const int j = dev_nbor[ii * max_nbors + n];
    if (j < 0) break;
    numtyp3 del = vload3(j, x_) - xi;
    del -= box * round(del / box);
    const numtyp rsq = dot(del, del);
    if (rsq < cutsq) {
      len[nshort] = sqrt(rsq);
      unit[nshort] = del / len[nshort];
      f[nshort] = 0.0;
      slot[nshort++] = n;
    }
  }

  for (int jj = 0; jj < nshort; jj++) {
    numtyp zeta = 0.0, dfc, dfck, dg, dex, db;
    for (int kk = 0; kk < nshort; kk++)
      if (kk != jj)
        zeta += ters_fc(len[kk], &p, &dfck) * ters_angle(dot(unit[jj], unit[kk]), &p, &dg) *
                ters_stretch(len[jj] - len[kk], &p, &dex);
    const numtyp fc = ters_fc(len[jj], &p, &dfc), bij = ters_bij(zeta, &p, &db);
    const numtyp fr = p.biga * exp(-p.lam1 * len[jj]), fa = -p.bigb * exp(-p.lam2 * len[jj]);
    energy += 0.5 * fc * (fr + bij * fa);
    f[jj] -= 0.5 * (dfc * (fr + bij * fa) - fc * (p.lam1 * fr + p.lam2 * bij * fa)) * unit[jj];

    const numtyp prefactor = -0.5 * fc * fa * db;
    for (int kk = 0; kk < nshort; kk++) {
      if (kk == jj) continue;
      const numtyp cs = dot(unit[jj], unit[kk]), fck = ters_fc(len[kk], &p, &dfck);
      const numtyp g = ters_angle(cs, &p, &dg), ex = ters_stretch(len[jj] - len[kk], &p, &dex);
      f[jj] += prefactor * fck * (dg * ex / len[jj] * (unit[kk] - cs * unit[jj]) + g * dex * unit[jj]);
      f[kk] += prefactor * (fck * dg * ex / len[kk] * (unit[jj] - cs * unit[kk]) + g * (dfck * ex - fck * dex) * unit[kk]);
    }
  }
  for (int jj = 0; jj < nshort; jj++) vstore3(f[jj], (size_t)slot[jj] * inum + ii, bond_force);
  engv[ii] = energy;
}
