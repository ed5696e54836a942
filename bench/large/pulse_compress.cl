// Compresses radar pulses: a window, a 512-point FFT in radix 8, a matched filter and the inverse FFT.
#define N 512
#define THREADS 64
#define PAD(i) ((i) + ((i) >> 4))
#define FORWARD (-1.0f)
#define INVERSE (1.0f)

typedef float2 cplx;

inline cplx cmul(cplx a, cplx b) { return (cplx)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
inline cplx conjugate(cplx a) { return (cplx)(a.x, -a.y); }
inline cplx times_i(cplx a, float dir) { return (cplx)(-dir * a.y, dir * a.x); }

#define BUTTERFLY(a, b) { cplx t_ = a; a = t_ + b; b = t_ - b; }
#define SWAP(a, b) { cplx t_ = a; a = b; b = t_; }

inline void dft8(cplx *v, float dir)
{
    BUTTERFLY(v[0], v[4]) BUTTERFLY(v[1], v[5]) BUTTERFLY(v[2], v[6]) BUTTERFLY(v[3], v[7])
    v[5] = (v[5] + times_i(v[5], dir)) * M_SQRT1_2_F;
    v[6] = times_i(v[6], dir);
    v[7] = (times_i(v[7], dir) - v[7]) * M_SQRT1_2_F;
    BUTTERFLY(v[0], v[2]) BUTTERFLY(v[1], v[3]) BUTTERFLY(v[4], v[6]) BUTTERFLY(v[5], v[7])
    v[3] = times_i(v[3], dir);
    v[7] = times_i(v[7], dir);
    BUTTERFLY(v[0], v[1]) BUTTERFLY(v[2], v[3]) BUTTERFLY(v[4], v[5]) BUTTERFLY(v[6], v[7])
    SWAP(v[1], v[4]) SWAP(v[3], v[6])
}

inline void twiddle(cplx *v, int k, int span, float dir)
{
    float c, s = sincos(dir * 2.0f * M_PI_F * k / (8 * span), &c);
    cplx step = (cplx)(c, s), w = step;
#pragma unroll
    for (int r = 1; r < 8; r++) {
        v[r] = cmul(v[r], w);
        w = cmul(w, step);
    }
}

// The real and imaginary parts take turns, which halves the local memory.
void exchange(cplx *v, __local float *lds, int me, int span)
{
    const int base = (me / span) * span * 8 + me % span;
    for (int r = 0; r < 8; r++) lds[PAD(base + r * span)] = v[r].x;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int r = 0; r < 8; r++) v[r].x = lds[PAD(me + r * THREADS)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int r = 0; r < 8; r++) lds[PAD(base + r * span)] = v[r].y;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int r = 0; r < 8; r++) v[r].y = lds[PAD(me + r * THREADS)];
    barrier(CLK_LOCAL_MEM_FENCE);
}

void fft512(cplx *v, __local float *lds, int me, float dir)
{
    dft8(v, dir);
    exchange(v, lds, me, 1);
    twiddle(v, me & 7, 8, dir);
    dft8(v, dir);
    exchange(v, lds, me, 8);
    twiddle(v, me, 64, dir);
    dft8(v, dir);
}

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void pulse_compress(__global const short2 *samples, __global const float *window,
                    __global const cplx *chirp_spectrum, __global cplx *ranges, int valid, float gain)
{
    __local float lds[PAD(N)];
    const int me = get_local_id(0);
    const size_t pulse = get_group_id(0);
    cplx v[8];

    samples += pulse * valid;
    for (int r = 0; r < 8; r++) {
        int at = me + r * THREADS;
        v[r] = at < valid ? convert_float2(samples[at]) * (window[at] * gain) : (cplx)(0.0f);
    }
    fft512(v, lds, me, FORWARD);
    for (int r = 0; r < 8; r++) v[r] = cmul(v[r], conjugate(chirp_spectrum[me + r * THREADS]));
    if (me == 0) v[0] = 0.0f; // the receiver's offset
    fft512(v, lds, me, INVERSE);
    for (int r = 0; r < 8; r++) ranges[pulse * N + me + r * THREADS] = v[r] * (1.0f / N);
}
