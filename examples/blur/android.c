// Calls the blur on a phone's DSP, and checks the result.
#include <stdio.h>

#include "blur.h"

enum { WIDTH = 1920, HEIGHT = 1080, PITCH = WIDTH + 64 };

static uint16_t in[HEIGHT + 2][PITCH], out[HEIGHT][WIDTH];

static int row(int x, int y) { return (in[y][x] + in[y][x + 1] + in[y][x + 2]) / 3; }

int main(void) {
    for (int y = 0; y < HEIGHT + 2; y++)
        for (int x = 0; x < PITCH; x++) in[y][x] = (x * 31 + y * y) % 4096;
    halide_dimension_t from[] = {{0, PITCH, 1}, {0, HEIGHT + 2, PITCH}};
    halide_dimension_t to[] = {{0, WIDTH, 1}, {0, HEIGHT, WIDTH}};
    halide_buffer_t input = {.host = (uint8_t *)in, .type = {halide_type_uint, 16, 1}, .dimensions = 2, .dim = from};
    halide_buffer_t output = input;
    output.host = (uint8_t *)out, output.dim = to;
    if (blur(&input, &output) != 0) return 1;

    int wrong = 0;
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++) wrong += out[y][x] != (row(x, y) + row(x, y + 1) + row(x, y + 2)) / 3;
    printf("%d pixels are wrong\n", wrong);
    return wrong != 0;
}
