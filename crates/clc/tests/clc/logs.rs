//! What users read when a program is wrong.

use expect_test::{Expect, expect};
use manylane_clc::{Dialect, Output};

use crate::{compile, compile_for, dialect};

#[track_caller]
fn check(source: &str, expected: Expect) {
    expected.assert_eq(&compile(source, "").expect_err("the build fails").log);
}

/// The first line of each diagnostic.
fn headlines(log: &str) -> String {
    let is_headline = |line: &&str| line.contains("error") || line.contains("warning");
    log.lines().filter(is_headline).flat_map(|line| [line, "\n"]).collect()
}

/// Compiles each line apart, within `frame` in place of its `@`. Each must draw one diagnostic.
#[track_caller]
fn check_each(frame: &str, options: &str, lines: &str, expected: Expect) {
    let mut report = String::new();
    for line in lines.trim().lines().map(str::trim) {
        let log = compile(&frame.replace('@', line), options).map_or_else(|f| f.log, |c| c.log);
        let headlines = headlines(&log);
        assert_eq!(headlines.lines().count(), 1, "{line}\n{log}");
        report += &format!("{line}\n    {headlines}");
    }
    expected.assert_eq(&report);
}

#[test]
fn errors_show_the_line_and_the_macro() {
    check(
        "#define SCALE(v) ((v) * factor)
kernel void k(global float4 *p, int4 n) {
    p[0] = SCALE(p[1]);
    p[1] = n;
    p[2].xq = factor;
}",
        expect![[r#"
            error: 'factor' is not declared
              --> <source>:3:12
              |
            3 |     p[0] = SCALE(p[1]);
              |            ^^^^^

            note: expanded from macro 'SCALE'
              --> <source>:1:25
              |
            1 | #define SCALE(v) ((v) * factor)
              |                         ^^^^^^

            error: cannot convert 'int4' to 'float4'; use 'convert_float4'
              --> <source>:4:12
              |
            4 |     p[1] = n;
              |            ^

            error: 'float4' has no member 'xq'
              --> <source>:5:10
              |
            5 |     p[2].xq = factor;
              |          ^^

        "#]],
    );
}

#[test]
fn parsing_resumes_after_a_syntax_error() {
    check(
        "struct S { int a b; int c; };
int f(int x, , int y) { return x; }
kernel void k(global int *p, struct S s) {
    int i = s.c
    for (int j = 0 j < 4; j++) { p[j] = j; }
    if (p[0] > ) { p[1] = 1; } else { p[2] = 2; }
    flaot x = 1, y[2] = {x, i};
    p[3] = missing(i);
",
        expect![[r#"
            error: expected ';', found 'b'
              --> <source>:1:18
              |
            1 | struct S { int a b; int c; };
              |                  ^

            error: expected a type, found ','
              --> <source>:2:14
              |
            2 | int f(int x, , int y) { return x; }
              |              ^

            error: expected ';' after this
              --> <source>:4:15
              |
            4 |     int i = s.c
              |               ^

            error: expected ';', found 'j'
              --> <source>:5:20
              |
            5 |     for (int j = 0 j < 4; j++) { p[j] = j; }
              |                    ^

            error: expected an expression, found ')'
              --> <source>:6:16
              |
            6 |     if (p[0] > ) { p[1] = 1; } else { p[2] = 2; }
              |                ^

            error: 'flaot' is not a type
              --> <source>:7:5
              |
            7 |     flaot x = 1, y[2] = {x, i};
              |     ^^^^^

            error: 'missing' is not declared
              --> <source>:8:12
              |
            8 |     p[3] = missing(i);
              |            ^^^^^^^

            error: expected '}' before the end of the source
              --> <source>:8:22
              |
            8 |     p[3] = missing(i);
              |                      ^

        "#]],
    );
}

#[test]
fn calls_and_clashes_point_to_the_declaration() {
    check(
        "__attribute__((overloadable)) int f(long x);
__attribute__((overloadable)) int f(float x);
int g(int x) { return f(x); }
int g(int x) { return g(x, x); }",
        expect![[r#"
            error: more than one overload fits 'f(int)'
              --> <source>:3:23
              |
            3 | int g(int x) { return f(x); }
              |                       ^

            note: 'f(long)' is declared here
              --> <source>:1:35
              |
            1 | __attribute__((overloadable)) int f(long x);
              |                                   ^

            note: 'f(float)' is declared here
              --> <source>:2:35
              |
            2 | __attribute__((overloadable)) int f(float x);
              |                                   ^

            error: 'g' is already defined
              --> <source>:4:5
              |
            4 | int g(int x) { return g(x, x); }
              |     ^

            note: the earlier one is here
              --> <source>:3:5
              |
            3 | int g(int x) { return f(x); }
              |     ^

            error: the number of arguments is wrong in 'g(int, int)'
              --> <source>:4:23
              |
            4 | int g(int x) { return g(x, x); }
              |                       ^

            note: 'g(int)' is declared here
              --> <source>:4:5
              |
            4 | int g(int x) { return g(x, x); }
              |     ^

        "#]],
    );
}

#[test]
fn recursion_is_an_error() {
    check(
        "int odd(int n);
int even(int n) { return n == 0 || odd(n - 1); }
int odd(int n) { return n != 0 && even(n - 1); }
kernel void k(global int *p) { *p = even(*p); }",
        expect![[r#"
            error: 'even' calls itself through 'odd', and OpenCL C has no recursion
              --> <source>:2:5
              |
            2 | int even(int n) { return n == 0 || odd(n - 1); }
              |     ^^^^

        "#]],
    );
}

#[test]
fn wrong_statements() {
    check_each(
        "struct S { int a; } f(void); kernel void k(global int *g, local int *l, float4 v, int i, \
         constant int *c, image2d_t im) { @ }",
        "",
        r#"
        g = l;
        g = (global int *)l;
        *c = 1;
        const int n = i; n++;
        f().a = 1;
        i + 1 = 2;
        v.xx = v.zw;
        v.s4;
        v.xyzwx;
        &v.x;
        v + (int4)1;
        (char4)1 + i;
        (char4)1 + 256;
        (int4)1 * 0.5f;
        v % v;
        ~v;
        1 << (int2)1;
        (int4)v;
        (float4)(1, 2, 3);
        (float4)((int2)1, 2, 3);
        if (v > 0) {}
        v ? 1 : 2;
        as_int(v);
        i->a;
        i[1];
        g[0.5f];
        g - l;
        i ? g : v;
        i();
        k;
        sin(g);
        __ml_fabs(1.0f);
        write_imagef(im, (int2)0, v);
        printf("%d", f());
        int a[i];
        int a[-1];
        int a[];
        int a[2] = {[2] = 1};
        int a[2] = 1;
        int i;
        void x;
        struct T t;
        long float x;
        global int x;
        local int x = 1;
        constant int x;
        constant int x = i;
        static int x;
        image2d_t copy = im;
        int (*p)(void);
        int (^block)(void);
        break;
        goto nowhere;
        a: a: ;
        goto in; ({ in: 1; });
        case 1: ;
        switch (i) { case 1: case 0 + 1: ; }
        switch (v.x) {}
        switch (i) { case 1 / 0: ; }
        return 1;
        f();
        _Static_assert(sizeof(int) == 8, "wide");
        global float *p = g;
        global int *p = (global const int *)g;
        g = i;
        int a[1] = {1, 2, 3};
        char a[2] = "abc";
        "#,
        expect![[r#"
            g = l;
                error: converting 'local int *' to 'global int *' changes the address space
            g = (global int *)l;
                error: cannot cast 'local int *' to 'global int *': the address spaces differ
            *c = 1;
                error: cannot assign to constant memory
            const int n = i; n++;
                error: cannot assign to what is 'const'
            f().a = 1;
                error: cannot assign to what is 'const'
            i + 1 = 2;
                error: cannot assign to a temporary value
            v.xx = v.zw;
                error: cannot assign to a swizzle that repeats a lane
            v.s4;
                error: 's4' names a lane that 'float4' lacks
            v.xyzwx;
                error: there is no vector of 5 lanes
            &v.x;
                error: a vector's lanes have no address
            v + (int4)1;
                error: '+' does not take 'float4' and 'int4'
            (char4)1 + i;
                error: '+' does not take 'char4' and 'int'
            (char4)1 + 256;
                error: '+' does not take 'char4' and 'int'
            (int4)1 * 0.5f;
                error: '*' does not take 'int4' and 'float'
            v % v;
                error: '%' does not take 'float4' and 'float4'
            ~v;
                error: '~' does not take 'float4'
            1 << (int2)1;
                error: '<<' does not take 'int' and 'int2'
            (int4)v;
                error: cannot cast 'float4' to 'int4'; use 'convert_int4'
            (float4)(1, 2, 3);
                error: 'float4' has 4 lanes, not 3
            (float4)((int2)1, 2, 3);
                error: cannot convert 'int2' to 'float2'; use 'convert_float2'
            if (v > 0) {}
                error: a condition must be a scalar, not 'int4'; use 'any' or 'all'
            v ? 1 : 2;
                error: 'float4' cannot select lanes of 'int4'
            as_int(v);
                error: cannot reinterpret 'float4' as 'int': it takes numbers of one size
            i->a;
                error: 'int' is not a pointer
            i[1];
                error: 'int' takes no subscript
            g[0.5f];
                error: a subscript must be an integer, not 'float'
            g - l;
                error: '-' does not take 'global int *' and 'local int *'
            i ? g : v;
                error: '?:' cannot choose between 'global int *' and 'float4'
            i();
                error: 'i' is not a function
            k;
                error: 'k' can only be called: OpenCL C has no function pointers
            sin(g);
                error: no overload fits 'sin(global int *)'
            __ml_fabs(1.0f);
                error: '__ml_fabs' is not declared
            write_imagef(im, (int2)0, v);
                error: no overload fits 'write_imagef(read_only image2d_t, int2, float4)'
            printf("%d", f());
                error: 'struct S' cannot be printed
            int a[i];
                error: an array's length must be an integer constant
            int a[-1];
                error: an array's length cannot be -1
            int a[];
                error: the variable's type is incomplete
            int a[2] = {[2] = 1};
                error: 'int[2]' has no such part to initialize
            int a[2] = 1;
                error: cannot convert 'int' to 'int[2]'
            int i;
                error: 'i' is already declared
            void x;
                error: a variable cannot be 'void'
            struct T t;
                error: the variable's type is incomplete
            long float x;
                error: these words do not make a type
            global int x;
                error: a function's variable cannot be 'global' or 'generic'
            local int x = 1;
                error: a 'local' variable cannot have an initializer
            constant int x;
                error: a 'constant' variable needs an initializer
            constant int x = i;
                error: this initializer is not a constant
            static int x;
                error: before OpenCL C 2.0, a static or program-scope variable must be 'constant'
            image2d_t copy = im;
                error: only a parameter can be an image
            int (*p)(void);
                error: OpenCL C has no function pointers
            int (^block)(void);
                error: blocks need device enqueue, which is not supported
            break;
                error: 'break' is not within a loop or 'switch'
            goto nowhere;
                error: there is no label 'nowhere'
            a: a: ;
                error: this label is already defined
            goto in; ({ in: 1; });
                error: 'goto' cannot enter a statement expression
            case 1: ;
                error: this label is not within a 'switch'
            switch (i) { case 1: case 0 + 1: ; }
                error: the 'switch' already has this case
            switch (v.x) {}
                error: 'switch' takes an integer, not 'float'
            switch (i) { case 1 / 0: ; }
                error: a case must be an integer constant
            return 1;
                error: this function returns nothing
            f();
                error: 'f' is declared but never defined
            _Static_assert(sizeof(int) == 8, "wide");
                error: the assertion fails: wide
            global float *p = g;
                warning: converting 'global int *' to 'global float *' changes the type that is pointed to
            global int *p = (global const int *)g;
                warning: converting 'global const int *' to 'global int *' drops a qualifier
            g = i;
                warning: converting 'int' to 'global int *' needs a cast
            int a[1] = {1, 2, 3};
                warning: 'int[1]' has no room for this initializer
            char a[2] = "abc";
                warning: the string is cut to the array's 2 characters
        "#]],
    );
}

#[test]
fn wrong_declarations() {
    check_each(
        "@",
        "-cl-std=CL2.0",
        "
        kernel int k(void) { return 0; }
        static kernel void k(void) {}
        kernel void k(int *p) {}
        kernel void k(bool b) {}
        kernel void k(global int x) {}
        kernel void k(read_only int x) {}
        kernel void k(read_only pipe int p) {}
        kernel void k(queue_t q) {}
        kernel __attribute__((reqd_work_group_size(0, 1, 1))) void k(void) {}
        void f(int n, ...);
        void f(void) { local int x; }
        void f(int); void f(float);
        int f(void) { return; }
        void f(void) { void g(void) {} }
        local int x;
        global local int *p;
        int x = 1; int x = 2;
        int x; float x;
        int x; int y = x;
        extern int x; kernel void k(void) { x = 1; }
        typedef int T; typedef long T;
        struct S { int a : 3; };
        struct S { int a; union { int a; }; };
        struct S { struct S inner; };
        struct S { image2d_t image; };
        struct S { int a; }; union S u;
        int x __attribute__((aligned(3)));
        char huge[1 << 20][1 << 20];
        constant char sparse[] = {[1 << 30] = 1};
        ",
        expect![[r#"
            kernel int k(void) { return 0; }
                error: a kernel must return 'void'
            static kernel void k(void) {}
                error: a kernel cannot be 'static' or overloadable
            kernel void k(int *p) {}
                error: a kernel's pointer must point to 'global', 'constant' or 'local' memory
            kernel void k(bool b) {}
                error: a kernel cannot take 'bool'
            kernel void k(global int x) {}
                error: only what a parameter points to can have an address space
            kernel void k(read_only int x) {}
                error: only an image takes an access qualifier
            kernel void k(read_only pipe int p) {}
                error: pipes are not supported
            kernel void k(queue_t q) {}
                error: device enqueue is not supported
            kernel __attribute__((reqd_work_group_size(0, 1, 1))) void k(void) {}
                error: this must be positive and below 2^32, not 0
            void f(int n, ...);
                error: OpenCL C has no variadic functions
            void f(void) { local int x; }
                error: only a kernel can declare a variable in local memory
            void f(int); void f(float);
                error: 'f' was declared with another type
            int f(void) { return; }
                error: this function must return a value
            void f(void) { void g(void) {} }
                error: functions cannot be nested
            local int x;
                error: a static or program-scope variable must be 'global' or 'constant'
            global local int *p;
                error: the type already has an address space
            int x = 1; int x = 2;
                error: this variable is already defined
            int x; float x;
                error: this variable was declared with another type
            int x; int y = x;
                error: this initializer is not a constant
            extern int x; kernel void k(void) { x = 1; }
                error: 'x' is declared but never defined
            typedef int T; typedef long T;
                error: 'T' is already declared
            struct S { int a : 3; };
                error: OpenCL C has no bit-fields
            struct S { int a; union { int a; }; };
                error: there is already a member 'a'
            struct S { struct S inner; };
                error: the member's type, 'struct S', is incomplete
            struct S { image2d_t image; };
                error: a member cannot be 'read_only image2d_t'
            struct S { int a; }; union S u;
                error: the tag belongs to another kind of type
            int x __attribute__((aligned(3)));
                error: an alignment must be a power of two, up to 65536
            char huge[1 << 20][1 << 20];
                error: this array is larger than 2147483647 bytes
            constant char sparse[] = {[1 << 30] = 1};
                error: the program's initialized data exceeds 268435456 bytes
        "#]],
    );
}

#[test]
fn what_would_change_the_meaning_is_refused_and_not_skipped() {
    check_each(
        "@",
        "-cl-std=CL2.0",
        r#"
        void f(void) __attribute__((alias("g")));
        [[gnu::constructor]] void f(void) {}
        void f(int __attribute__((__address_space__(1))) *p);
        _Pragma("clang attribute push (__attribute__((overloadable)), apply_to = function)")
        typedef float T __attribute__((mode(QI)));
        local __attribute__((opencl_global)) int *p;
        __attribute__((intel_reqd_sub_group_size(16))) kernel void k() { get_sub_group_id(); }
        enum E : uchar { A = 255, B };
        __auto_type x;
        int f(a, b) int a; { return a; }
        void f(int i) { int a[2] = {[0 ... 1] = i++}; }
        char a[] = {[0 ... 1 << 30] = {}};
        struct S { int n, a[]; } s = {1, {2}};
        int x = __has_attribute(1 + 1);
        "#,
        expect![[r#"
            void f(void) __attribute__((alias("g")));
                error: the attribute 'alias' is not supported
            [[gnu::constructor]] void f(void) {}
                error: the attribute 'constructor' is not supported
            void f(int __attribute__((__address_space__(1))) *p);
                error: the attribute 'address_space' is not supported
            _Pragma("clang attribute push (__attribute__((overloadable)), apply_to = function)")
                error: this pragma is not supported; put the attribute on each declaration
            typedef float T __attribute__((mode(QI)));
                error: the mode does not suit this type
            local __attribute__((opencl_global)) int *p;
                error: the type already has an address space
            __attribute__((intel_reqd_sub_group_size(16))) kernel void k() { get_sub_group_id(); }
                error: the kernel requires sub-groups of 16 work-items, but this device's have 8
            enum E : uchar { A = 255, B };
                error: the enum's type cannot hold 256
            __auto_type x;
                error: '__auto_type' needs a variable with an initializer
            int f(a, b) int a; { return a; }
                error: these names differ from those declared
            void f(int i) { int a[2] = {[0 ... 1] = i++}; }
                error: the value for a range cannot call or assign
            char a[] = {[0 ... 1 << 30] = {}};
                error: ranges repeat more than 8388608 tokens
            struct S { int n, a[]; } s = {1, {2}};
                error: a flexible array cannot be initialized
            int x = __has_attribute(1 + 1);
                error: '__has_attribute' needs one name
        "#]],
    );
    let taken = "#if __has_attribute(alias) || __has_c_attribute(gnu::constructor)\n#error\n#endif
        __attribute__((intel_reqd_sub_group_size(8))) kernel void k() { get_sub_group_id(); }";
    crate::module(taken, "");
    crate::module("__attribute__((intel_reqd_sub_group_size(16))) kernel void k() {}", "");
}

#[test]
fn a_device_refuses_what_it_lacks() {
    let bare = Dialect { extensions: Vec::new(), features: Vec::new(), ..dialect(32) };
    let source = "global int count;
kernel void k(global half *h, image2d_t image, double d) {
    vstore_half(vload_half(0, h) * 0.5, 1, h);
    h[0] = 1;
}";
    let failure = compile_for(source, "-cl-std=CL3.0", &bare, Output::Executable).unwrap_err();
    expect![[r#"
        error: on this device, a static or program-scope variable must be 'constant'
        error: this device has no images
        error: this device lacks cl_khr_fp64
        error: this device lacks cl_khr_fp16; use 'vload_half' and 'vstore_half'
    "#]]
    .assert_eq(&headlines(&failure.log));
}

#[test]
fn enabling_an_extension_that_the_device_lacks_is_a_warning() {
    let log = |pragma| {
        headlines(&compile(&format!("#pragma OPENCL EXTENSION {pragma}"), "").unwrap().log)
    };
    assert_eq!(log("cl_khr_fp64 : enable") + &log("cl_amd_printf : disable"), "");
    assert_eq!(
        log("cl_amd_printf : enable"),
        "warning: this device has no extension 'cl_amd_printf'\n"
    );
}

#[test]
fn options_hide_warnings_or_make_them_errors() {
    let source = "kernel void k(global int *p) { global float *q = p; }";
    assert!(compile(source, "").unwrap().log.contains("warning"));
    assert_eq!(compile(source, "-w").unwrap().log, "");
    assert!(compile(source, "-Werror").is_err());
}
