kernel void rgb_to_hsv(global const uchar4 *rgba, global float4 *hsv) {
    float4 p = convert_float4(rgba[get_global_id(0)]) / 255.0f;
    float top = fmax(p.x, fmax(p.y, p.z)), range = top - fmin(p.x, fmin(p.y, p.z)), hue;
    if (range == 0) hue = 0;
    else if (top == p.x) hue = (p.y - p.z) / range;
    else if (top == p.y) hue = 2 + (p.z - p.x) / range;
    else hue = 4 + (p.x - p.y) / range;
    hsv[get_global_id(0)] = (float4)(hue < 0 ? 60 * hue + 360 : 60 * hue, top > 0 ? range / top : 0, top, p.w);
}
