//! Source that is very deep, very long or damaged.

use crate::{compile, module};

fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(256 << 10).spawn(test).unwrap().join().unwrap();
}

#[test]
fn nesting_works_up_to_the_limit_and_is_an_error_past_it() {
    let shapes = [
        ("*p = ", "(", "1", ")", ";"),
        ("*p = ", "- ", "*p", "", ";"),
        ("*p = ", "(int)", "1", "", ";"),
        ("*p = ", "p[", "0", "]", ";"),
        ("*p = ", "abs(", "*p", ")", ";"),
        ("*p = ", "*p ? ", "1", " : 2", ";"),
        ("*p = ", "sizeof ", "p", "", ";"),
        ("*p = ", "({", "1", ";})", ";"),
        ("", "*p = ", "1", "", ";"),
        ("", "{", "", "}", ""),
        ("", "if (*p) ", ";", "", ""),
        ("", "for (; *p;) ", ";", "", ""),
        ("int ", "(", "x", ")", ";"),
        ("int x = ", "{", "1", "}", ";"),
        ("", "struct { ", "int x;", "} s;", ""),
        ("", "__typeof__(", "int", ")", " x;"),
        ("*p = ", "sizeof(int [[gnu::aligned(", "4", ")]])", ";"),
    ];
    on_a_small_stack(move || {
        for (before, open, inner, close, after) in shapes {
            let source = |depth| {
                let open = open.repeat(depth);
                let close = close.repeat(depth);
                format!("kernel void k(global int *p) {{ {before}{open}{inner}{close}{after} }}")
            };
            module(&source(500), "");
            let log = compile(&source(3000), "").unwrap_err().log;
            assert!(log.contains("nested more than 1024 deep"), "{open}: {log}");
            assert_eq!(log.matches("error:").count(), 1, "{open}: {log}");
        }
    });
}

#[test]
fn chains_are_not_nesting() {
    let chains = [
        ("*p = 1", " + *p", ";"),
        ("*p = 1", " && *p", ";"),
        ("*p = ", "*p ? 1 : ", "2;"),
        ("*p = 1", ", *p = 2", ";"),
        ("", "if (*p) *p = 1; else ", ";"),
        ("int4 v = 1; *p = v", ".wzyx", ".x;"),
    ];
    on_a_small_stack(move || {
        for (before, link, after) in chains {
            module(
                &format!("kernel void k(global int *p) {{ {before}{}{after} }}", link.repeat(3000)),
                "",
            );
        }
        let endless =
            format!("kernel void k(global int *p, int i) {{ *p = i{}; }}", "+i".repeat(100_000));
        assert!(
            compile(&endless, "").unwrap_err().log.contains("chains more than 100000 operations")
        );
    });
}

/// Whatever is done to a program, the result is an error or verified IR.
#[test]
fn damaged_programs_never_panic() {
    let source = "typedef struct S { int a [ 2 ] ; union { float3 v ; bool b ; } ; struct S * n ; } T ;
        enum E { A , B = 4 } ; constant T c [ ] = { [ 1 ] . a = { 1 , B } , 2 } ;
        constant char * constant s = \"text\" ; constant sampler_t m = 2 ;
        T f ( T t , global void * p ) { t . v . xy += 1.5f ; return p ? t : c [ t . b ] ; }
        kernel void k ( global int * p , T t , image2d_t g , uchar4 u ) { local long l [ 4 ] ;
        for ( int i = 0 ; i < sizeof ( T ) ; i ++ ) { switch ( * p ) { case A : continue ; default : goto e ; } }
        l [ u . x ] = ( long ) & p [ 1 ] - ( { int x = s [ 2 ] ; x << 1 ; } ) ;
        e : u = u > 1 ? ( uchar4 ) ( u . lo , 1 , 2 ) : as_uchar4 ( f ( t , 0 ) . a [ 1 ] ) ;
        do * p ++ = ! t . n && read_imagef ( g , m , ( int2 ) 0 ) . w ; while ( ( void ) 0 , u [ 1 ] -- ) ; }";
    damage(source);
}

#[test]
fn damaged_extensions_never_panic() {
    damage(
        "typedef enum E E ; struct __attribute__ ( ( packed , aligned ( 2 ) ) ) S ; enum F : uchar { C } ;
        enum E { A = - 1 } __attribute__ ( ( mode ( HI ) ) ) ; struct [ [ gnu :: aligned ] ] S { E e ; } ;
        typedef int V __attribute__ ( ( vector_size ( 8 ) ) ) ; union U { V v ; float f ; } ;
        int f ( a , b ) char a ; E b [ ] ; { return __builtin_expect ( a < * b , 0 ) ; }
        kernel void k ( int [ [ clang :: opencl_global ] ] * _Nonnull p ) { __label__ l ;
        __auto_type x = ( V ) 1L ; E t [ 4 ] = { [ 0 ... 2 ] = C } ; struct S s = { e : A } ;
        [ [ unused ] ] l : __extension__ x = true ; if ( __builtin_add_overflow ( 1 , * p , p ) ) goto l ;
        * p = __builtin_choose_expr ( __has_attribute ( packed ) , f ( _Countof ( t ) , t ) , s )
        + ( ( union U ) __builtin_nanf ( \"1\" ) ) . v [ __builtin_bswap16 ( __alignof__ ( s . e ) ) ] ; }",
    );
}

/// Removes, adds and replaces some of a valid program's words, or cuts it short, in many ways.
fn damage(source: &str) {
    let words: Vec<_> = source.split_whitespace().collect();
    module(source, "");
    let mut random = fastrand::Rng::with_seed(1);
    let mut built = 0;
    for _ in 0..2000 {
        let mut damaged = words.clone();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..damaged.len());
            let word = words[random.usize(..words.len())];
            match random.u8(..20) {
                0 => damaged.truncate(at + 2),
                1..6 => _ = damaged.remove(at),
                6..11 => damaged.insert(at, word),
                _ => damaged[at] = word,
            }
        }
        let text = damaged.join(" ");
        let result = std::panic::catch_unwind(|| compile(&text, "-cl-std=CL3.0"));
        if let Ok(compiled) = result.unwrap_or_else(|_| panic!("{text}")) {
            manylane_ir::verify(compiled.module).unwrap_or_else(|error| panic!("{error}\n{text}"));
            built += 1;
        }
    }
    assert!(built > 20, "only {built} programs reached lowering");
}
