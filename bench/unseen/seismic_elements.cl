// Elastic forces in spectral elements of 5x5x5 points, with attenuation by memory variables.
#define NGLLX 5
#define NGLL2 25
#define NGLL3 125
#define NGLL3_PADDED 128
#define N_SLS 3
#ifndef INDEX2
#define INDEX2(isize,i,j) ((i) + (isize)*(j))
#endif

void contract_forward (const int I, const int J, const int K, const __local float * s_field, const __local float * sh_hprime, float * d_xi, float * d_eta, float * d_gamma){
  int l;
  *(d_xi) = 0.0f;
  *(d_eta) = 0.0f;
  *(d_gamma) = 0.0f;
  for (l = 0; l <= NGLLX - (1); l += 1) {
    *(d_xi) = *(d_xi) + (s_field[(K) * (NGLL2) + (J) * (NGLLX) + l]) * (sh_hprime[(l) * (NGLLX) + I]);
    *(d_eta) = *(d_eta) + (s_field[(K) * (NGLL2) + (l) * (NGLLX) + I]) * (sh_hprime[(l) * (NGLLX) + J]);
    *(d_gamma) = *(d_gamma) + (s_field[(l) * (NGLL2) + (J) * (NGLLX) + I]) * (sh_hprime[(l) * (NGLLX) + K]);
  }
}

float contract_back (const int I, const int J, const int K, const __local float * s_1, const __local float * s_2, const __local float * s_3, const __local float * sh_hprime, __constant float * wgll){
  float t1 = 0.0f, t2 = 0.0f, t3 = 0.0f;
  int l;
  for (l = 0; l <= NGLLX - (1); l += 1) {
    t1 = t1 + (s_1[(K) * (NGLL2) + (J) * (NGLLX) + l]) * (sh_hprime[(I) * (NGLLX) + l]) * (wgll[l]);
    t2 = t2 + (s_2[(K) * (NGLL2) + (l) * (NGLLX) + I]) * (sh_hprime[(J) * (NGLLX) + l]) * (wgll[l]);
    t3 = t3 + (s_3[(l) * (NGLL2) + (J) * (NGLLX) + I]) * (sh_hprime[(K) * (NGLLX) + l]) * (wgll[l]);
  }
  return  -((wgll[J]) * (wgll[K]) * (t1) + (wgll[I]) * (wgll[K]) * (t2) + (wgll[I]) * (wgll[J]) * (t3));
}

__kernel void seismic_elements(const __global int * d_ibool, const __global float * d_displ, const __global float * d_metric, const __global float * d_kappa, const __global float * d_mu, const __global uchar * d_lossy, const __global float * R_old, __global float * R_new, __global float * d_force, const __global float * d_hprime, __constant float * wgll, __constant float * relaxation, const int NSPEC){
  int tx, bx, I, J, K, offset, iglob, i_sls, c;
  ushort active;
  float xixl, xiyl, xizl, etaxl, etayl, etazl, gammaxl, gammayl, gammazl, jacobianl;
  float x1, x2, x3, y1, y2, y3, z1, z2, z3;
  float duxdxl, duxdyl, duxdzl, duydxl, duydyl, duydzl, duzdxl, duzdyl, duzdzl;
  float sigma_xx, sigma_yy, sigma_zz, sigma_xy, sigma_xz, sigma_yz;
  float mul, lambdal, trace, epsilondev[5], R[5];
  __local float s_ux[NGLL3], s_uy[NGLL3], s_uz[NGLL3];
  __local float s_temp[9][NGLL3];
  __local float sh_hprime[NGLL2];
  const int plane = (NSPEC) * (NGLL3_PADDED);

  bx = get_group_id(0);
  tx = get_local_id(0);
  K = (tx) / (NGLL2);
  J = (tx - ((K) * (NGLL2))) / (NGLLX);
  I = tx - ((K) * (NGLL2)) - ((J) * (NGLLX));
  active = (tx < NGLL3 ? 1 : 0);
  offset = INDEX2(NGLL3_PADDED, tx, bx);
  if (active) {
    iglob = d_ibool[INDEX2(NGLL3, tx, bx)] - (1);
    s_ux[tx] = d_displ[INDEX2(3, 0, iglob)];
    s_uy[tx] = d_displ[INDEX2(3, 1, iglob)];
    s_uz[tx] = d_displ[INDEX2(3, 2, iglob)];
  }
  if (tx < NGLL2) {
    sh_hprime[tx] = d_hprime[tx];
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  if (active) {
    contract_forward(I, J, K, s_ux, sh_hprime, &x1, &x2, &x3);
    contract_forward(I, J, K, s_uy, sh_hprime, &y1, &y2, &y3);
    contract_forward(I, J, K, s_uz, sh_hprime, &z1, &z2, &z3);
    xixl = d_metric[offset]; xiyl = d_metric[offset + plane]; xizl = d_metric[offset + (2) * (plane)];
    etaxl = d_metric[offset + (3) * (plane)]; etayl = d_metric[offset + (4) * (plane)]; etazl = d_metric[offset + (5) * (plane)];
    gammaxl = d_metric[offset + (6) * (plane)]; gammayl = d_metric[offset + (7) * (plane)]; gammazl = d_metric[offset + (8) * (plane)];
    jacobianl = (1.0f) / ((xixl) * ((etayl) * (gammazl) - ((etazl) * (gammayl))) - ((xiyl) * ((etaxl) * (gammazl) - ((etazl) * (gammaxl)))) + (xizl) * ((etaxl) * (gammayl) - ((etayl) * (gammaxl))));
    duxdxl = (xixl) * (x1) + (etaxl) * (x2) + (gammaxl) * (x3);
    duxdyl = (xiyl) * (x1) + (etayl) * (x2) + (gammayl) * (x3);
    duxdzl = (xizl) * (x1) + (etazl) * (x2) + (gammazl) * (x3);
    duydxl = (xixl) * (y1) + (etaxl) * (y2) + (gammaxl) * (y3);
    duydyl = (xiyl) * (y1) + (etayl) * (y2) + (gammayl) * (y3);
    duydzl = (xizl) * (y1) + (etazl) * (y2) + (gammazl) * (y3);
    duzdxl = (xixl) * (z1) + (etaxl) * (z2) + (gammaxl) * (z3);
    duzdyl = (xiyl) * (z1) + (etayl) * (z2) + (gammayl) * (z3);
    duzdzl = (xizl) * (z1) + (etazl) * (z2) + (gammazl) * (z3);
    mul = d_mu[offset];
    lambdal = d_kappa[offset] - ((0.6666667f) * (mul));
    trace = duxdxl + duydyl + duzdzl;
    sigma_xx = (lambdal) * (trace) + (2.0f) * (mul) * (duxdxl);
    sigma_yy = (lambdal) * (trace) + (2.0f) * (mul) * (duydyl);
    sigma_zz = (lambdal) * (trace) + (2.0f) * (mul) * (duzdzl);
    sigma_xy = (mul) * (duxdyl + duydxl);
    sigma_xz = (mul) * (duzdxl + duxdzl);
    sigma_yz = (mul) * (duzdyl + duydzl);
    if (d_lossy[bx]) {
      epsilondev[0] = duxdxl - ((trace) / (3.0f));
      epsilondev[1] = duydyl - ((trace) / (3.0f));
      epsilondev[2] = (duxdyl + duydxl) * (0.5f);
      epsilondev[3] = (duzdxl + duxdzl) * (0.5f);
      epsilondev[4] = (duzdyl + duydzl) * (0.5f);
      for (i_sls = 0; i_sls <= N_SLS - (1); i_sls += 1) {
        for (c = 0; c <= 4; c += 1) {
          R[c] = R_old[INDEX2(plane, offset, INDEX2(5, c, i_sls))];
          R_new[INDEX2(plane, offset, INDEX2(5, c, i_sls))] = (relaxation[i_sls]) * (R[c]) + (relaxation[N_SLS + i_sls]) * (mul) * (epsilondev[c]);
        }
        sigma_xx = sigma_xx - (R[0]);
        sigma_yy = sigma_yy - (R[1]);
        sigma_zz = sigma_zz + R[0] + R[1];
        sigma_xy = sigma_xy - (R[2]);
        sigma_xz = sigma_xz - (R[3]);
        sigma_yz = sigma_yz - (R[4]);
      }
    }
    s_temp[0][tx] = (jacobianl) * ((sigma_xx) * (xixl) + (sigma_xy) * (xiyl) + (sigma_xz) * (xizl));
    s_temp[1][tx] = (jacobianl) * ((sigma_xx) * (etaxl) + (sigma_xy) * (etayl) + (sigma_xz) * (etazl));
    s_temp[2][tx] = (jacobianl) * ((sigma_xx) * (gammaxl) + (sigma_xy) * (gammayl) + (sigma_xz) * (gammazl));
    s_temp[3][tx] = (jacobianl) * ((sigma_xy) * (xixl) + (sigma_yy) * (xiyl) + (sigma_yz) * (xizl));
    s_temp[4][tx] = (jacobianl) * ((sigma_xy) * (etaxl) + (sigma_yy) * (etayl) + (sigma_yz) * (etazl));
    s_temp[5][tx] = (jacobianl) * ((sigma_xy) * (gammaxl) + (sigma_yy) * (gammayl) + (sigma_yz) * (gammazl));
    s_temp[6][tx] = (jacobianl) * ((sigma_xz) * (xixl) + (sigma_yz) * (xiyl) + (sigma_zz) * (xizl));
    s_temp[7][tx] = (jacobianl) * ((sigma_xz) * (etaxl) + (sigma_yz) * (etayl) + (sigma_zz) * (etazl));
    s_temp[8][tx] = (jacobianl) * ((sigma_xz) * (gammaxl) + (sigma_yz) * (gammayl) + (sigma_zz) * (gammazl));
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  if (active) {
    for (c = 0; c <= 2; c += 1) {
      d_force[INDEX2(3, c, offset)] = contract_back(I, J, K, s_temp[(3) * (c)], s_temp[(3) * (c) + 1], s_temp[(3) * (c) + 2], sh_hprime, wgll);
    }
  }
}
