// Decodes the restart intervals of a grey JPEG scan: Huffman codes, dequantization and the inverse DCT.
#define LOOKAHEAD 6
#define FIX(x) ((int)((x) * 2048 + 0.5f))
#define DESCALE(x, n) (((x) + (1 << ((n) - 1))) >> (n))

typedef struct {
  int limit[18];  /* one past the last code of each length */
  int offset[18]; /* from a code to its symbol's place */
  ushort quick[1 << LOOKAHEAD]; /* length and symbol, or 0 for a longer code */
  uchar symbols[256];
} huff_table;

typedef struct {
  __global const uchar *next, *end;
  uint buffer;
  int bits;
} bit_reader;

__constant uchar natural_order[64] = {
   0,  1,  8, 16,  9,  2,  3, 10, 17, 24, 32, 25, 18, 11,  4,  5, 12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13,  6,  7, 14, 21, 28,
  35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

void
refill (bit_reader *in)
{
  while (in->bits <= 24) {
    uint c = 0;
    if (in->next < in->end) {
      c = *in->next++;
      if (c == 0xFF && in->next < in->end && *in->next == 0)
        in->next++; /* a stuffed zero */
    }
    in->buffer |= c << (24 - in->bits);
    in->bits += 8;
  }
}

#define PEEK(in, n) ((int) ((in)->buffer >> (32 - (n))))
#define DROP(in, n) ((in)->buffer <<= (n), (in)->bits -= (n))

int
decode_symbol (bit_reader *in, __global const huff_table *table)
{
  if (in->bits < 16) refill(in);
  int entry = table->quick[PEEK(in, LOOKAHEAD)], length = entry >> 8;
  if (length == 0) {
    for (length = LOOKAHEAD + 1; PEEK(in, length) >= table->limit[length]; length++)
      if (length == 16) return 0;
    entry = table->symbols[PEEK(in, length) + table->offset[length]];
  }
  DROP(in, length);
  return entry & 0xFF;
}

int
receive_signed (bit_reader *in, int size)
{
  if (size == 0) return 0;
  if (in->bits < size) refill(in);
  int value = PEEK(in, size);
  DROP(in, size);
  return value < 1 << (size - 1) ? value - (1 << size) + 1 : value;
}

void
idct_line (int *p, int step, int shift)
{
  const int a = p[step], b = p[3 * step], c = p[5 * step], d = p[7 * step];
  if ((a | b | c | d | p[2 * step] | p[4 * step] | p[6 * step]) == 0) {
    const int flat = DESCALE(p[0] * FIX(0.707107f), shift);
    for (int i = 0; i < 8; i++) p[i * step] = flat;
    return;
  }
  const int sum = (p[0] + p[4 * step]) * FIX(0.707107f), difference = (p[0] - p[4 * step]) * FIX(0.707107f);
  const int u = p[2 * step] * FIX(0.923880f) + p[6 * step] * FIX(0.382683f);
  const int v = p[2 * step] * FIX(0.382683f) - p[6 * step] * FIX(0.923880f);
  const int even[4] = {sum + u, difference + v, difference - v, sum - u};
  const int odd[4] = {
    a * FIX(0.980785f) + b * FIX(0.831470f) + c * FIX(0.555570f) + d * FIX(0.195090f),
    a * FIX(0.831470f) - b * FIX(0.195090f) - c * FIX(0.980785f) - d * FIX(0.555570f),
    a * FIX(0.555570f) - b * FIX(0.980785f) + c * FIX(0.195090f) + d * FIX(0.831470f),
    a * FIX(0.195090f) - b * FIX(0.555570f) + c * FIX(0.831470f) - d * FIX(0.980785f)};
  for (int i = 0; i < 4; i++) {
    p[i * step] = DESCALE(even[i] + odd[i], shift);
    p[(7 - i) * step] = DESCALE(even[i] - odd[i], shift);
  }
}

__kernel void
jpeg_intervals (__global const uchar *scan, __global const uint *restarts, __global const huff_table *tables,
                __constant ushort *quantizers, __global uchar *plane, int blocks_per_row, int interval)
{
  const int id = get_global_id(0);
  bit_reader in = {scan + restarts[id], scan + restarts[id + 1], 0, 0};
  int last_dc = 0;
  for (int n = id * interval; n < (id + 1) * interval; n++) {
    int block[64] = {0};
    last_dc += receive_signed(&in, decode_symbol(&in, &tables[0]));
    block[0] = clamp(last_dc * quantizers[0], -2048, 2047);
    for (int k = 1; k < 64; k++) {
      const int symbol = decode_symbol(&in, &tables[1]), run = symbol >> 4, size = symbol & 15;
      if (size == 0 && run != 15) break;
      k += run;
      const int value = receive_signed(&in, size);
      if (k < 64) block[natural_order[k]] = clamp(value * quantizers[k], -2048, 2047);
    }
    for (int i = 0; i < 8; i++) idct_line(block + i, 8, 10);
    __global uchar *row = plane + (size_t) (n / blocks_per_row) * 64 * blocks_per_row + n % blocks_per_row * 8;
    for (int i = 0; i < 8; i++, row += 8 * blocks_per_row) {
      idct_line(block + 8 * i, 1, 14);
      for (int x = 0; x < 8; x++) row[x] = clamp(block[8 * i + x] + 128, 0, 255);
    }
  }
}
