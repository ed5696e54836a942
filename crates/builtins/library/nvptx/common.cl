// These are single instructions here, and programs tuned on these GPUs count on their dropping NaN.

@ T: *real; N: *all; F: min max
$V $F($V x, $V y) = f$F;
