// The clocks of `cl_khr_kernel_clock`.

@ S: device work_group sub_group
ulong clock_read_$S(void) = clock.$S;
uint2 clock_read_hilo_$S(void) { return as_uint2(clock_read_$S()); }
