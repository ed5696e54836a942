kernel void brighten(global const uchar *in, global uchar *out, int width, int pitch, float gain) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x < width)
        for (int c = 0; c < 3; c++) out[y * pitch + 3 * x + c] = (uchar)min(in[y * pitch + 3 * x + c] * gain, 255.0f);
}
