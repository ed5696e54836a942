// What an image says of itself.

@ K: *image; ACCESS: read_only write_only read_write
int get_image_width($ACCESS ${K}_t image) = image.width;
int get_image_channel_order($ACCESS ${K}_t image) = image.channel_order;
int get_image_channel_data_type($ACCESS ${K}_t image) = image.channel_type;
int __ml_depth($ACCESS ${K}_t image) = image.depth;
global uchar *__ml_data($ACCESS ${K}_t image) = image.data;
size_t __ml_row_pitch($ACCESS ${K}_t image) = image.row_pitch;
size_t __ml_slice_pitch($ACCESS ${K}_t image) = image.slice_pitch;

@ K: image2d image2d_array image3d; FLAT: image2d image2d_array; ARRAY: image1d_array image2d_array;
  ACCESS: read_only write_only read_write
int get_image_height($ACCESS ${K}_t image) = image.height;
int get_image_depth($ACCESS image3d_t image) = image.depth;
size_t get_image_array_size($ACCESS ${ARRAY}_t image) { return (uint)__ml_depth(image); }

int2 get_image_dim($ACCESS ${FLAT}_t image) {
    return (int2)(get_image_width(image), get_image_height(image));
}

int4 get_image_dim($ACCESS image3d_t image) {
    return (int4)(get_image_width(image), get_image_height(image), get_image_depth(image), 0);
}
