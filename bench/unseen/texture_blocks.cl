// Compresses a texture to BC1: end points from each block's main axis, refined by least squares.
typedef struct
{
    ushort color0, color1;
    uint   selectors;
} EncodedBlock;

int3 Expand565(ushort c)
{
    int3 v = (int3)(c >> 11, (c >> 5) & 63, c & 31);
    return (v << (int3)(3, 2, 3)) | (v >> (int3)(2, 4, 2));
}

ushort Pack565(int3 c)
{
    c = (clamp(c, 0, 255) * (int3)(31, 63, 31) + 127) / 255;
    return (ushort)(c.x << 11 | c.y << 5 | c.z);
}

int Dot3(int3 a, int3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

int ChooseSelectors(const uchar4 texels[16], EncodedBlock* block)
{
    int3 palette[4];
    palette[0] = Expand565(block->color0);
    palette[1] = Expand565(block->color1);
    palette[2] = (2 * palette[0] + palette[1]) / 3;
    palette[3] = (palette[0] + 2 * palette[1]) / 3;
    int total = 0;
    block->selectors = 0;
    for (int i = 15; i >= 0; i--)
    {
        int nearest = INT_MAX;
        for (int j = 0; j < 4; j++)
        {
            int3 d = convert_int3(texels[i].xyz) - palette[j];
            nearest = min(nearest, Dot3(d * (int3)(3, 6, 1), d) * 4 + j);
        }
        block->selectors = block->selectors << 2 | (nearest & 3);
        total += nearest >> 2;
    }
    return total;
}

int3 MainAxis(const uchar4 texels[16], int3 mean, int3 extent)
{
    int3 squares = 0, products = 0;
    for (int i = 0; i < 16; i++)
    {
        int3 d = convert_int3(texels[i].xyz) - mean;
        squares += d * d;
        products += d * d.yzx;
    }
    int3 axis = extent;
    for (int iteration = 0; iteration < 4; iteration++)
    {
        axis = squares * axis + products * axis.yzx + products.zxy * axis.zxy;
        uint3 size = abs(axis);
        axis >>= max(0, 24 - (int)clz(size.x | size.y | size.z));
    }
    return all(axis == 0) ? (int3)(77, 150, 29) : axis;
}

bool Refit(const uchar4 texels[16], EncodedBlock* block)
{
    int aa = 0, ab = 0, bb = 0;
    int3 ax = 0, bx = 0;
    uint bits = block->selectors;
    for (int i = 0; i < 16; i++, bits >>= 2)
    {
        const int a = (0x1203 >> 4 * (bits & 3)) & 3, b = 3 - a;
        aa += a * a; ab += a * b; bb += b * b;
        ax += a * convert_int3(texels[i].xyz);
        bx += b * convert_int3(texels[i].xyz);
    }
    const int det = aa * bb - ab * ab;
    if (det == 0)
        return false;
    block->color0 = Pack565(3 * (ax * bb - bx * ab) / det);
    block->color1 = Pack565(3 * (bx * aa - ax * ab) / det);
    return true;
}

__kernel void texture_blocks(__global const uchar4* image, __global EncodedBlock* blocks, int width, int height, int passes)
{
    const int2 origin = 4 * (int2)(get_global_id(0), get_global_id(1));
    uchar4 texels[16], lo = 255, hi = 0;
    int3 sum = 8;
    for (int i = 0; i < 16; i++)
    {
        texels[i] = image[min(origin.y + i / 4, height - 1) * width + min(origin.x + i % 4, width - 1)];
        lo = min(lo, texels[i]);
        hi = max(hi, texels[i]);
        sum += convert_int3(texels[i].xyz);
    }
    EncodedBlock best = { Pack565(sum >> 4), Pack565(sum >> 4), 0 };
    if (any(lo.xyz != hi.xyz))
    {
        const int3 axis = MainAxis(texels, sum >> 4, convert_int3((hi - lo).xyz));
        int least = INT_MAX, most = INT_MIN, darkest = 0, lightest = 0;
        for (int i = 0; i < 16; i++)
        {
            const int along = Dot3(convert_int3(texels[i].xyz), axis);
            if (along < least) { least = along; darkest = i; }
            if (along > most) { most = along; lightest = i; }
        }
        best.color0 = Pack565(convert_int3(texels[lightest].xyz));
        best.color1 = Pack565(convert_int3(texels[darkest].xyz));
        int error = ChooseSelectors(texels, &best);
        for (EncodedBlock trial = best; passes > 0 && Refit(texels, &trial); passes--)
        {
            const int trialError = ChooseSelectors(texels, &trial);
            if (trialError >= error)
                break;
            error = trialError;
            best = trial;
        }
        if (best.color0 < best.color1)
            best = (EncodedBlock){ best.color1, best.color0, best.selectors ^ 0x55555555u };
    }
    blocks[get_global_id(1) * get_global_size(0) + get_global_id(0)] = best;
}
