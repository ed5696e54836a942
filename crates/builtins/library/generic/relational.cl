// Relational functions. The operators already give 1 for scalars and -1 for vectors.

@ T: *real; N: *all;
  F: isequal=== isnotequal=!= isgreater=> isgreaterequal=>= isless=< islessequal=<=
$R $F($V x, $V y) { return x ${F.value} y; }
$R islessgreater($V x, $V y) { return (x < y) | (y < x); }
$R isordered($V x, $V y) { return (x == x) & (y == y); }
$R isunordered($V x, $V y) { return (x != x) | (y != y); }
$R isnan($V x) { return x != x; }
$R isinf($V x) { return __ml_fabs(x) > ${T.max}; }
$R isfinite($V x) { return __ml_fabs(x) <= ${T.max}; }
$R isnormal($V x) { return (__ml_fabs(x) >= ${T.min}) & (__ml_fabs(x) <= ${T.max}); }
$R signbit($V x) { return as_$I(x) < ($I)0; }

@ T: *signed; N: *vector; F: any=or all=and
$T __ml_fold_$F($V x) = reduce.${F.value};
int $F($V x) { return __ml_fold_$F(x) < 0; }
int $F($T x) { return x < 0; }

@ T: *integer; N: *all
$V bitselect($V a, $V b, $V c) { return a ^ (a ^ b) & c; }

@ T: *real; N: *all
$V bitselect($V a, $V b, $V c) { return as_$V(bitselect(as_$U(a), as_$U(b), as_$U(c))); }

@ T: *number; N: *vector; C: signed=${T.signed} unsigned=${T.unsigned}
$T select($T a, $T b, ${C.value} c) { return __ml_choose(c != 0, b, a); }
$V select($V a, $V b, ${C.value}$N c) { return as_$I(c) ? b : a; }
