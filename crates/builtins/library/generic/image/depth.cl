// Depth images, which are read and written as the first channel of a colour image.

@ K: image2d=2 image2d_array=4; ACCESS: read_only write_only read_write;
  F: width height channel_order channel_data_type

// A `select` of one image is that image, under another type.
$ACCESS ${K}_t __ml_as_colour(bool first, $ACCESS ${K}_depth_t a, $ACCESS ${K}_depth_t b) = select;

int get_image_$F($ACCESS ${K}_depth_t image) { return get_image_$F(__ml_as_colour(1, image, image)); }
int2 get_image_dim($ACCESS ${K}_depth_t image) { return get_image_dim(__ml_as_colour(1, image, image)); }

size_t get_image_array_size($ACCESS image2d_array_depth_t image) {
    return get_image_array_size(__ml_as_colour(1, image, image));
}

@ K: image2d=2 image2d_array=4; IN: read_only read_write; OUT: write_only read_write; T: int float
float read_imagef($IN ${K}_depth_t image, int${K.value} at) {
    return read_imagef(__ml_as_colour(1, image, image), at).x;
}

float read_imagef(read_only ${K}_depth_t image, sampler_t sampler, $T${K.value} at) {
    return read_imagef(__ml_as_colour(1, image, image), sampler, at).x;
}

void write_imagef($OUT ${K}_depth_t image, int${K.value} at, float depth) {
    write_imagef(__ml_as_colour(1, image, image), at, (float4)depth);
}
