kernel void lennard_jones(global const float4 *position, global const int *neighbours, global float4 *force,
                          int per_atom, float cutoff) {
    int id = get_global_id(0), atoms = get_global_size(0);
    float4 here = position[id], sum = 0;
    for (int j = 0; j < per_atom; j++) {
        float4 d = here - position[neighbours[j * atoms + id]];
        float r2 = d.x * d.x + d.y * d.y + d.z * d.z + 1;
        if (r2 < cutoff) {
            float inverse = 1 / r2, sixth = inverse * inverse * inverse;
            sum.xyz += d.xyz * inverse * sixth * (1.5f * sixth - 2);
        }
    }
    force[id] = sum;
}
