// A D2Q9 colour-gradient step for two immiscible fluids in a porous rock, colliding in moment space.
#define BX 16
#define BY 8
#define IDX(X, Y) (wrap(Y, lat_h) * lat_w + wrap(X, lat_w))

typedef struct Dist {
  float c, e, n, w, s, ne, nw, sw, se;
} Dist;

int wrap(int i, int n) { return i < 0 ? i + n : i >= n ? i - n : i; }

float density(const Dist *d) { return d->c + d->e + d->n + d->w + d->s + d->ne + d->nw + d->sw + d->se; }

void relax_moments(Dist *f, float rho, float omega, float2 grad, float sigma, float push) {
  const float axis = f->e + f->n + f->w + f->s, diag = f->ne + f->nw + f->sw + f->se;
  const float dx = f->ne - f->nw - f->sw + f->se, dy = f->ne + f->nw - f->sw - f->se;
  float jx = f->e - f->w + dx, jy = f->n - f->s + dy;
  float en = -4.0f * f->c - axis + 2.0f * diag;
  float ep = 4.0f * f->c - 2.0f * axis + diag;
  float qx = -2.0f * (f->e - f->w) + dx;
  float qy = -2.0f * (f->n - f->s) + dy;
  float pxx = f->e - f->n + f->w - f->s;
  float pxy = f->ne - f->nw + f->sw - f->se;
  const float jsq = (jx * jx + jy * jy) / rho;
  const float g = length(grad), tension = g > 1e-6f ? 0.5f * sigma / g : 0.0f;
  const float sq = 8.0f * (2.0f - omega) / (8.0f - omega);

  en -= 1.4f * (en + 2.0f * rho - 3.0f * jsq + sigma * g);
  ep -= 1.4f * (ep - rho + 3.0f * jsq);
  qx -= sq * (qx + jx);
  qy -= sq * (qy + jy);
  pxx -= omega * (pxx - (jx * jx - jy * jy) / rho - tension * (grad.x * grad.x - grad.y * grad.y));
  pxy -= omega * (pxy - jx * jy / rho - tension * grad.x * grad.y);
  jx += push;

  const float a = rho / 9.0f - en / 36.0f - ep / 18.0f, b = rho / 9.0f + en / 18.0f + ep / 36.0f;
  const float tx = jx / 6.0f + qx / 12.0f, ty = jy / 6.0f + qy / 12.0f;
  f->c = (rho - en + ep) / 9.0f;
  f->e = a + (jx - qx) / 6.0f + 0.25f * pxx;
  f->w = a - (jx - qx) / 6.0f + 0.25f * pxx;
  f->n = a + (jy - qy) / 6.0f - 0.25f * pxx;
  f->s = a - (jy - qy) / 6.0f - 0.25f * pxx;
  f->ne = b + tx + ty + 0.25f * pxy;
  f->nw = b - tx + ty - 0.25f * pxy;
  f->sw = b - tx - ty + 0.25f * pxy;
  f->se = b + tx - ty - 0.25f * pxy;
}

#define SEND(DIR, BACK, EX, EY, W)                                             \
  {                                                                            \
    float r = share * f.DIR + W * split * (EX * normal.x + EY * normal.y);     \
    int to = IDX(gx + EX, gy + EY);                                            \
    if (rock[to]) {                                                            \
      red_out[gi].BACK = r;                                                    \
      blue_out[gi].BACK = f.DIR - r;                                           \
    } else {                                                                   \
      red_out[to].DIR = r;                                                     \
      blue_out[to].DIR = f.DIR - r;                                            \
    }                                                                          \
  }

__kernel void two_fluids(__global const Dist *red_in, __global const Dist *blue_in, __global Dist *red_out,
                         __global Dist *blue_out, __global const float *phase, __global const char *rock,
                         int lat_w, int lat_h, float nu_red, float nu_blue, float sigma, float wetting) {
  __local float phi[BY + 2][BX + 2];
  const int gx = get_global_id(0), gy = get_global_id(1), gi = gy * lat_w + gx;
  const int lx = get_local_id(0) + 1, ly = get_local_id(1) + 1;
  for (int j = ly - 1; j < BY + 2; j += BY)
    for (int i = lx - 1; i < BX + 2; i += BX) {
      int at = IDX(gx - lx + i, gy - ly + j);
      phi[j][i] = rock[at] ? wetting : phase[at];
    }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (rock[gi]) return;

  const Dist red = red_in[gi], blue = blue_in[gi];
  Dist f = {red.c + blue.c,   red.e + blue.e,   red.n + blue.n,   red.w + blue.w,  red.s + blue.s,
            red.ne + blue.ne, red.nw + blue.nw, red.sw + blue.sw, red.se + blue.se};
  const float rho = density(&f), share = density(&red) / rho;
  const float rising = phi[ly + 1][lx + 1] - phi[ly - 1][lx - 1], falling = phi[ly - 1][lx + 1] - phi[ly + 1][lx - 1];
  const float2 grad = (float2)(4.0f * (phi[ly][lx + 1] - phi[ly][lx - 1]) + rising + falling,
                               4.0f * (phi[ly + 1][lx] - phi[ly - 1][lx]) + rising - falling) / 12.0f;
  const float nu = 1.0f / (share / nu_red + (1.0f - share) / nu_blue);
  relax_moments(&f, rho, 1.0f / (3.0f * nu + 0.5f), grad, sigma, 1e-5f * rho);

  const float2 normal = grad / (length(grad) + 1e-3f);
  const float split = 0.7f * rho * share * (1.0f - share);
  red_out[gi].c = share * f.c;
  blue_out[gi].c = (1.0f - share) * f.c;
  SEND(e, w, 1, 0, 0.11111f) SEND(w, e, -1, 0, 0.11111f)
  SEND(n, s, 0, 1, 0.11111f) SEND(s, n, 0, -1, 0.11111f)
  SEND(ne, sw, 1, 1, 0.01964f) SEND(sw, ne, -1, -1, 0.01964f)
  SEND(nw, se, -1, 1, 0.01964f) SEND(se, nw, 1, -1, 0.01964f)
}
