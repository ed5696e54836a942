// Cepstra of speech: a mixed-radix real FFT of each 400-sample frame, mel filters and a cosine transform.
#define FRAME 400
#define HALF (FRAME / 2)
#define HOP 160
#define MELS 40
#define CEPSTRA 13

typedef struct { float r, i; } cpx;

#define C_ADD(res, a, b) do { (res).r = (a).r + (b).r; (res).i = (a).i + (b).i; } while (0)
#define C_SUB(res, a, b) do { (res).r = (a).r - (b).r; (res).i = (a).i - (b).i; } while (0)

static cpx turned(cpx a, float2 w) { cpx m = {a.r * w.x - a.i * w.y, a.r * w.y + a.i * w.x}; return m; }

static void radix2(cpx *x) { cpx t = x[1]; C_SUB(x[1], x[0], t); C_ADD(x[0], x[0], t); }

static void radix4(cpx *x)
{
   cpx s0, s1, s2, s3;
   C_ADD(s0, x[0], x[2]); C_SUB(s1, x[0], x[2]);
   C_ADD(s2, x[1], x[3]); C_SUB(s3, x[1], x[3]);
   C_ADD(x[0], s0, s2);   C_SUB(x[2], s0, s2);
   x[1].r = s1.r + s3.i;  x[1].i = s1.i - s3.r;
   x[3].r = s1.r - s3.i;  x[3].i = s1.i + s3.r;
}

static void radix5(cpx *x)
{
   const float c1 = 0.30901699f, c2 = -0.80901699f, s1 = 0.95105652f, s2 = 0.58778525f;
   cpx p, q, u, v, a, b, z = x[0];
   C_ADD(p, x[1], x[4]); C_SUB(u, x[1], x[4]);
   C_ADD(q, x[2], x[3]); C_SUB(v, x[2], x[3]);
   x[0].r += p.r + q.r;               x[0].i += p.i + q.i;
   a.r = z.r + c1 * p.r + c2 * q.r;   a.i = z.i + c1 * p.i + c2 * q.i;
   b.r = s1 * u.i + s2 * v.i;         b.i = -s1 * u.r - s2 * v.r;
   C_ADD(x[1], a, b); C_SUB(x[4], a, b);
   a.r = z.r + c2 * p.r + c1 * q.r;   a.i = z.i + c2 * p.i + c1 * q.i;
   b.r = s2 * u.i - s1 * v.i;         b.i = s1 * v.r - s2 * u.r;
   C_ADD(x[2], a, b); C_SUB(x[3], a, b);
}

static void stage(__local const cpx *in, __local cpx *out, __global const float2 *roots, int radix, int done)
{
   const int m = HALF / radix;
   for (int j = get_local_id(0); j < m; j += get_local_size(0)) {
      const int k = j % done;
      cpx x[5];
      for (int q = 0; q < radix; q++) x[q] = turned(in[j + q * m], roots[2 * q * k * (m / done)]);
      switch (radix) {
         case 2: radix2(x); break;
         case 4: radix4(x); break;
         case 5: radix5(x); break;
      }
      for (int q = 0; q < radix; q++) out[(j - k) * radix + k + q * done] = x[q];
   }
}

__kernel void speech_features(__global const short *pcm, __global const float2 *roots, __constant int *factors,
                              __global const float *band_edges, __global float *cepstra, float emphasis)
{
   __local cpx ping[HALF], pong[HALF];
   __local float power[HALF], bands[MELS];
   __local cpx *from = ping, *to = pong;
   const int t = get_local_id(0), threads = get_local_size(0);
   pcm += get_group_id(0) * HOP + 1;

   for (int n = t; n < FRAME; n += threads)
      ((__local float *)ping)[n] = (pcm[n] - emphasis * pcm[n - 1]) * (0.54f - 0.46f * roots[n].x);
   barrier(CLK_LOCAL_MEM_FENCE);
   for (int done = 1; done < HALF; done *= *factors++) {
      stage(from, to, roots, *factors, done);
      __local cpx *swap = from; from = to; to = swap;
      barrier(CLK_LOCAL_MEM_FENCE);
   }
   for (int k = t; k < HALF; k += threads) {
      const cpx a = from[k], b = from[(HALF - k) % HALF];
      cpx even = {a.r + b.r, a.i - b.i}, odd = {a.i + b.i, b.r - a.r};
      odd = turned(odd, roots[k]);
      C_ADD(even, even, odd);
      power[k] = 0.25f * (even.r * even.r + even.i * even.i);
   }
   barrier(CLK_LOCAL_MEM_FENCE);
   for (int b = t; b < MELS; b += threads) {
      const float lo = band_edges[b], mid = band_edges[b + 1], hi = band_edges[b + 2];
      float sum = 1.0f;
      for (int k = (int)ceil(lo); k < hi; k++) sum += power[k] * (k < mid ? (k - lo) / (mid - lo) : (hi - k) / (hi - mid));
      bands[b] = log(sum);
   }
   barrier(CLK_LOCAL_MEM_FENCE);
   if (t < CEPSTRA) {
      float sum = 0.0f;
      for (int b = 0; b < MELS; b++) sum += bands[b] * cospi(t * (b + 0.5f) / MELS);
      cepstra[get_group_id(0) * CEPSTRA + t] = sum * sqrt(2.0f / MELS) * (1.0f + 11.0f * sinpi(t / 22.0f));
   }
}
