// Renders a layer of cloud by marching through fractal noise, shaped by a weather map.
#define vec2 float2
#define vec3 float3
#define vec4 float4
#define saturate(x) clamp(x, 0.f, 1.f)
#define CLOUD_BASE 1.5f
#define CLOUD_TOP 3.2f

const sampler_t weatherSampler = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;

float latticeValue(int3 c) {
    uint3 u = as_uint3(c) * (uint3)(1597334673u, 3812015801u, 2798796415u);
    return (float)(((u.x ^ u.y ^ u.z) * 1597334673u) >> 8) / 16777216.f;
}

float valueNoise(vec3 p) {
    vec3 cell, f = fract(p, &cell);
    int3 c = convert_int3(cell);
    f = f * f * (3.f - 2.f * f);
    vec4 lo = (vec4)(latticeValue(c), latticeValue(c + (int3)(1, 0, 0)),
                     latticeValue(c + (int3)(0, 1, 0)), latticeValue(c + (int3)(1, 1, 0)));
    vec4 hi = (vec4)(latticeValue(c + (int3)(0, 0, 1)), latticeValue(c + (int3)(1, 0, 1)),
                     latticeValue(c + (int3)(0, 1, 1)), latticeValue(c + 1));
    vec4 z = mix(lo, hi, f.z);
    vec2 y = mix(z.xy, z.zw, f.y);
    return mix(y.x, y.y, f.x);
}

float fbm(vec3 p, int octaves) {
    float sum = 0.f, amp = .5f;
    for (int i = 0; i < octaves; i++, amp *= .5f) {
        sum += amp * valueNoise(p);
        p = 2.02f * (vec3)(.8f * p.y + .6f * p.z, -.8f * p.x + .36f * p.y - .48f * p.z, -.6f * p.x - .48f * p.y + .64f * p.z);
    }
    return sum + amp;
}

vec4 weatherAt(read_only image2d_t map, vec2 xz) {
    vec2 corner, f = fract(xz * 2.f + (vec2)(32.f, 4.f), &corner);
    int2 c = convert_int2(corner);
    return mix(mix(read_imagef(map, weatherSampler, c), read_imagef(map, weatherSampler, c + (int2)(1, 0)), f.x),
               mix(read_imagef(map, weatherSampler, c + (int2)(0, 1)), read_imagef(map, weatherSampler, c + 1), f.x), f.y);
}

float cloudDensity(vec3 p, vec2 weather, float time, int octaves) {
    float h = (p.y - CLOUD_BASE) / (CLOUD_TOP - CLOUD_BASE);
    float profile = saturate(h * 6.f) * saturate((.4f + .6f * weather.y - h) * 3.f) * weather.x;
    if (profile < .2f) return 0.f;
    return saturate((profile - .2f) * 5.f) * saturate((fbm(p * 1.1f + (vec3)(time, 0.f, .3f * time), octaves) + profile - 1.f) * 3.f);
}

float phaseLobe(float mu, float g) { return (1.f - g * g) / (4.f * M_PI_F * pow(1.f + g * g - 2.f * g * mu, 1.5f)); }

vec3 skyColour(vec3 dir, float mu) {
    vec3 sky = (vec3)(.25f, .45f, .85f) + (vec3)(.55f, .4f, .1f) * exp(-5.f * fabs(dir.y));
    return sky + (vec3)(1.f, .7f, .4f) * .4f * pow(saturate(mu), 24.f);
}

kernel void cloud_sky(global vec4 *frame, read_only image2d_t weatherMap, float time, int steps) {
    vec2 size = (vec2)(get_global_size(0), get_global_size(1));
    vec2 uv = ((vec2)(get_global_id(0), get_global_id(1)) + .5f) / size;
    vec3 dir = normalize((vec3)(uv.x * 1.6f - .8f, uv.y * .9f - .05f, 1.f));
    vec3 sun = normalize((vec3)(.5f, .45f, .7f));
    float mu = dot(dir, sun);
    vec3 colour = skyColour(dir, mu);
    float through = 1.f;

    if (dir.y > .05f) {
        float t = CLOUD_BASE / dir.y, dt = (CLOUD_TOP - CLOUD_BASE) / dir.y / steps, fade = exp(-.05f * t);
        float phase = mix(phaseLobe(mu, .6f), phaseLobe(mu, -.25f), .4f);
        vec3 gathered = 0.f;
        for (int i = 0; i < steps && through > .01f; i++, t += dt) {
            vec3 p = dir * t;
            vec2 weather = weatherAt(weatherMap, p.xz).xy;
            float d = cloudDensity(p, weather, time, 4);
            if (d <= 0.f) continue;
            float depth = 0.f;
            for (int j = 1; j <= 3; j++) depth += cloudDensity(p + sun * (.08f * j * j), weather, time, 2) * .16f * j;
            float beer = fmax(exp(-5.f * depth), .5f * exp(-1.2f * depth));
            vec3 light = (vec3)(9.f, 8.f, 7.f) * phase * beer + (vec3)(.2f, .26f, .36f) * (p.y / CLOUD_TOP);
            float kept = exp(-5.f * d * dt);
            gathered += through * (1.f - kept) * light;
            through *= kept;
        }
        colour = mix(colour, colour * through + gathered, fade);
    }
    colour = colour * (2.51f * colour + .03f) / (colour * (2.43f * colour + .59f) + .14f);
    frame[get_global_id(1) * get_global_size(0) + get_global_id(0)] = (vec4)(sqrt(saturate(colour)), 1.f);
}
