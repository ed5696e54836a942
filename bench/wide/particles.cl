typedef struct { float x, y, z, vx, vy, vz, mass; int bounces; } Particle;
kernel void particles(global const Particle *before, global Particle *after, float dt) {
    Particle p = before[get_global_id(0)];
    p.vy -= 9.8f * dt / p.mass;
    p.x += p.vx * dt;
    p.y += p.vy * dt;
    p.z += p.vz * dt;
    if (p.y < 0) {
        p.y = -p.y;
        p.vy *= -0.5f;
        p.bounces++;
    }
    after[get_global_id(0)] = p;
}
