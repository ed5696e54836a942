kernel void haversine(global const float2 *places, global float *distances, float2 home) {
    float2 place = radians(places[get_global_id(0)]), from = radians(home), gap = (place - from) / 2;
    float a = pow(sin(gap.x), 2) + cos(place.x) * cos(from.x) * pow(sin(gap.y), 2);
    distances[get_global_id(0)] = 12742 * atan2(sqrt(a), sqrt(1 - a));
}
