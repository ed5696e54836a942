bool hits(float3 direction, float4 sphere, float *distance) {
    float along = dot(sphere.xyz, direction);
    float gap = sphere.w * sphere.w - dot(sphere.xyz, sphere.xyz) + along * along;
    if (gap < 0) return false;
    *distance = along - sqrt(gap);
    return true;
}

kernel void ray_spheres(constant float4 *spheres, int count, global float *shade) {
    int x = get_global_id(0), y = get_global_id(1), n = get_global_size(0), nearest = -1;
    float3 direction = normalize((float3)((float)x / n - 0.5f, (float)y / n - 0.5f, 1));
    float depth = INFINITY, distance;
    for (int i = 0; i < count; i++)
        if (hits(direction, spheres[i], &distance) && distance < depth) depth = distance, nearest = i;
    float light = 0;
    if (nearest >= 0) light = fmax(0.0f, -normalize(direction * depth - spheres[nearest].xyz).z);
    shade[y * n + x] = light;
}
