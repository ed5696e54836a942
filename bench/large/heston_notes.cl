// Prices autocallable notes on the worst of three assets by Monte Carlo under Heston volatility.
#define ASSETS 3
#define GROUP 64

typedef struct { float v0, kappa, theta, xi, rho, dividend; } Heston;
typedef struct { float call_level, coupon_level, knock_in, coupon, years, rate; } Note;
typedef struct { uint4 counter; uint2 key; float4 ready; int left; } Stream;

uint4 philox(uint4 c, uint2 k)
{
    for (int r = 0; r < 7; r++) {
        c = (uint4)(mul_hi(0xCD9E8D57u, c.z) ^ c.y ^ k.x, 0xCD9E8D57u * c.z,
                    mul_hi(0xD2511F53u, c.x) ^ c.w ^ k.y, 0xD2511F53u * c.x);
        k += (uint2)(0x9E3779B9u, 0xBB67AE85u);
    }
    return c;
}

float next_uniform(Stream *s)
{
    if (s->left == 0) {
        s->ready = (convert_float4(philox(s->counter, s->key) >> 9) + 0.5f) * 0x1p-23f;
        s->counter.x++;
        s->left = 4;
    }
    s->left--;
    s->ready = s->ready.yzwx;
    return s->ready.w;
}

// The rational and Chebyshev approximations of Beasley, Springer and Moro.
float inverse_normal(float u)
{
    const float y = u - 0.5f;
    if (fabs(y) < 0.42f) {
        const float r = y * y;
        return y * (((-25.44106050f * r + 41.39119774f) * r - 18.61500063f) * r + 2.50662824f)
             / ((((3.13082910f * r - 21.06224102f) * r + 23.08336744f) * r - 8.47351093f) * r + 1.0f);
    }
    const float c[9] = {0.33747548f, 0.97616902f, 0.16079797f, 0.02764388f, 0.00384057f,
                        0.00039519f, 0.00003218f, 2.888e-7f, 3.960e-7f};
    float r = log(-log(y > 0 ? 1.0f - u : u)), x = c[8];
    for (int i = 7; i >= 0; i--) x = x * r + c[i];
    return y > 0 ? x : -x;
}

// Andersen's quadratic-exponential step.
float next_variance(const Heston *h, float v, float dt, float u)
{
    const float e = exp(-h->kappa * dt), mean = h->theta + (v - h->theta) * e;
    const float spread = h->xi * h->xi * (1 - e) / h->kappa * (v * e + 0.5f * h->theta * (1 - e));
    const float psi = spread / (mean * mean);
    if (psi <= 1.5f) {
        float t = 2.0f / psi, b2 = t - 1.0f + sqrt(t * (t - 1.0f));
        float z = sqrt(b2) + inverse_normal(u);
        return mean / (1.0f + b2) * z * z;
    }
    const float p = (psi - 1.0f) / (psi + 1.0f);
    return u <= p ? 0.0f : mean / (1.0f - p) * log((1.0f - p) / (1.0f - u));
}

float simulate(const Note *note, __constant Heston *models, __constant float *cholesky,
               int dates, int steps, Stream *rng)
{
    const float dt = note->years / (dates * steps);
    float x[ASSETS], v[ASSETS], paid = 0.0f, worst = 1.0f;
    int missed = 0;
    bool knocked = false;
    for (int a = 0; a < ASSETS; a++) { x[a] = 0.0f; v[a] = models[a].v0; }

    for (int date = 1; date <= dates; date++) {
        for (int step = 0; step < steps; step++) {
            float z[ASSETS], lowest = INFINITY;
            for (int a = 0; a < ASSETS; a++) {
                const Heston h = models[a];
                float w = 0.0f;
                z[a] = inverse_normal(next_uniform(rng));
                for (int b = 0; b <= a; b++) w += cholesky[a * ASSETS + b] * z[b];
                float next = next_variance(&h, v[a], dt, next_uniform(rng)), area = 0.5f * (v[a] + next) * dt;
                x[a] += (note->rate - h.dividend) * dt - 0.5f * area + sqrt((1 - h.rho * h.rho) * area) * w
                      + h.rho / h.xi * (next - v[a] - h.kappa * (h.theta * dt - area));
                v[a] = next;
                lowest = fmin(lowest, x[a]);
            }
            worst = exp(lowest);
            knocked |= worst < note->knock_in;
        }
        const float discount = exp(-note->rate * dt * steps * date);
        if (worst >= note->coupon_level) {
            paid += discount * note->coupon * (1 + missed);
            missed = 0;
        } else missed++;
        if (worst >= note->call_level) return paid + discount;
    }
    return paid + exp(-note->rate * note->years) * (knocked ? fmin(worst, 1.0f) : 1.0f);
}

__kernel void heston_notes(__global const Note *notes, __constant Heston *models, __constant float *cholesky,
                           __global float2 *moments, int dates, int steps, uint seed)
{
    __local float2 partial[GROUP];
    const int lid = get_local_id(0);
    const Note note = notes[get_global_id(1)];
    Stream rng = {(uint4)(0, get_global_id(0), get_global_id(1), 0), (uint2)(seed, 17), (float4)(0), 0};
    const float value = simulate(&note, models, cholesky, dates, steps, &rng);
    partial[lid] = (float2)(value, value * value);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lid == 0) {
        float2 sum = 0;
        for (int i = 0; i < GROUP; i++) sum += partial[i];
        moments[get_global_id(1) * get_num_groups(0) + get_group_id(0)] = sum / GROUP;
    }
}
