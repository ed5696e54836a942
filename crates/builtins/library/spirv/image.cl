// Images are opaque to the program, and go through the GPU's texture units.

@ K: *image; ACCESS: read_only read_write; OUT: write_only read_write;
  F: f=float h=half i=int ui=uint
${F.value}4 read_image$F($ACCESS ${K}_t image, int${K.value} at) = native.read_image;
void write_image$F($OUT ${K}_t image, int${K.value} at, ${F.value}4 colour) = native.write_image;

@ K: image1d image1d_array=2 image2d=2 image2d_array=4 image3d=4; T: int float;
  F: f=float h=half i=int ui=uint
${F.value}4 read_image$F(read_only ${K}_t image, sampler_t sampler, $T${K.value} at)
    = native.sample_image;
