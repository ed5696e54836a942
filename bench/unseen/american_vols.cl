// Finds the volatility that each American option's price implies, by secant steps over a Crank-Nicolson grid.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define GRID_POINTS 49
#define CENTRE (GRID_POINTS / 2)
#define DAMPING_STEPS 2

typedef double Real;
typedef enum { Put = -1, Call = 1 } OptionType;

typedef struct {
    Real spot, strike, maturity, dividendYield, marketPrice, type;
} Quote;

typedef struct {
    __constant Real* times;
    __constant Real* zeroRates;
    int size;
} YieldCurve;

Real zeroRate(const YieldCurve* curve, Real t) {
    if (t <= curve->times[0])
        return curve->zeroRates[0];
    for (int i = 1; i < curve->size; ++i) {
        if (t <= curve->times[i]) {
            Real w = (t - curve->times[i-1]) / (curve->times[i] - curve->times[i-1]);
            return (1.0 - w) * curve->zeroRates[i-1] + w * curve->zeroRates[i];
        }
    }
    return curve->zeroRates[curve->size - 1];
}

Real forwardRate(const YieldCurve* curve, Real t1, Real t2) {
    return (zeroRate(curve, t2) * t2 - zeroRate(curve, t1) * t1) / (t2 - t1);
}

Real cumulativeNormal(Real x) { return 0.5 * erfc(-x * M_SQRT1_2); }

Real europeanGuess(const Quote* q, Real rate) {
    const Real forward = q->spot * exp((rate - q->dividendYield) * q->maturity), root = sqrt(q->maturity);
    Real vol = 0.4;
    for (int i = 0; i < 6; ++i) {
        Real d1 = log(forward / q->strike) / (vol * root) + 0.5 * vol * root, d2 = d1 - vol * root;
        Real price = q->type * (forward * cumulativeNormal(q->type * d1) - q->strike * cumulativeNormal(q->type * d2));
        Real vega = forward * root * exp(-0.5 * d1 * d1) * 0.3989422804014327;
        vol = clamp(vol - (price - q->marketPrice * exp(rate * q->maturity)) / fmax(vega, 1e-3), 0.05, 1.5);
    }
    return vol;
}

// The grid runs towards the side where exercise pays, so one sweep back applies the constraint.
Real americanPrice(const Quote* q, const YieldCurve* curve, Real vol, int timeSteps, Real* delta) {
    Real payoff[GRID_POINTS], value[GRID_POINTS], upper[GRID_POINTS], rhs[GRID_POINTS];
    const Real dx = q->type * 4.0 * vol * sqrt(q->maturity) / CENTRE, dt = q->maturity / timeSteps;
    for (int i = 0; i < GRID_POINTS; ++i)
        value[i] = payoff[i] = fdim(q->type * q->spot * exp((i - CENTRE) * dx), q->type * q->strike);

    for (int step = 0; step < timeSteps; ++step) {
        const Real t = q->maturity - step * dt, r = forwardRate(curve, t - dt, t);
        const Real theta = step < DAMPING_STEPS ? 1.0 : 0.5;
        const Real diffusion = 0.5 * vol * vol / (dx * dx), drift = (r - q->dividendYield - 0.5 * vol * vol) / (2.0 * dx);
        const Real pd = dt * (diffusion - drift), pm = -dt * (2.0 * diffusion + r), pu = dt * (diffusion + drift);
        upper[0] = 0.0;
        rhs[0] = value[0];
        for (int i = 1; i < GRID_POINTS - 1; ++i) {
            Real known = value[i] + (1.0 - theta) * (pd * value[i-1] + pm * value[i] + pu * value[i+1]);
            Real pivot = 1.0 / (1.0 - theta * pm + theta * pd * upper[i-1]);
            upper[i] = -theta * pu * pivot;
            rhs[i] = (known + theta * pd * rhs[i-1]) * pivot;
        }
        for (int i = GRID_POINTS - 2; i > 0; --i)
            value[i] = fmax(rhs[i] - upper[i] * value[i+1], payoff[i]);
    }
    *delta = (value[CENTRE+1] - value[CENTRE-1]) / (2.0 * q->spot * sinh(dx));
    return value[CENTRE];
}

__kernel void american_vols(__global const Quote* quotes, __constant Real* times, __constant Real* zeroRates,
                            int pillars, int timeSteps, Real accuracy, __global double2* results) {
    const Quote quote = quotes[get_global_id(0)];
    const YieldCurve curve = { times, zeroRates, pillars };
    Real vol = 0.0, delta = quote.type;
    if (quote.marketPrice > (quote.type == Call ? quote.spot - quote.strike : quote.strike - quote.spot)) {
        Real before = europeanGuess(&quote, zeroRate(&curve, quote.maturity));
        Real errorBefore = americanPrice(&quote, &curve, before, timeSteps, &delta) - quote.marketPrice;
        vol = 0.97 * before;
        for (int evaluations = 0; evaluations < 8; ++evaluations) {
            Real error = americanPrice(&quote, &curve, vol, timeSteps, &delta) - quote.marketPrice;
            if (fabs(error) < accuracy || fabs(error - errorBefore) < 1e-9)
                break;
            Real next = vol - error * (vol - before) / (error - errorBefore);
            before = vol;
            errorBefore = error;
            vol = clamp(next, 0.5 * vol, 2.0 * vol);
        }
    }
    results[get_global_id(0)] = (double2)(vol, delta);
}
