use std::io;
use std::path::Path;

use expect_test::{Expect, expect};

use super::*;
use crate::lex::PragmaKind;

struct Headers;

impl Includes for Headers {
    fn embedded(&self) -> Vec<(&str, &[u8])> {
        vec![("lib/a.h", b"a\n#include \"../lib/./b.h\""), ("lib/b.h", b"b"), ("lib/b.h", b"no")]
    }

    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let text: &[u8] = match path.to_str().unwrap() {
            "my dir/once.h" | "my dir/sub/../once.h" => b"#pragma once\nonce",
            "my dir/sub/near.h" => b"#include \"../once.h\"\n__FILE__",
            "first/twice.h" => b"1\n#include_next <twice.h>",
            "second/twice.h" => b"__INCLUDE_LEVEL__ __has_include_next(<twice.h>)",
            "self.h" => b"#include \"self.h\"",
            "bad.h" => b"\n  @",
            "wide.h" => b"\xff\xfei\0",
            "locked.h" => return Err(io::ErrorKind::PermissionDenied.into()),
            _ => return Ok(None),
        };
        Ok(Some(text.into()))
    }
}

fn run(source: impl AsRef<[u8]>, options: &str) -> Preprocessed {
    let dialect = Dialect {
        address_bits: 64,
        extensions: vec!["cl_khr_fp64".into()],
        features: vec!["__opencl_c_images".into()],
        has_fma: true,
        sub_group_size: Some(8),
        flavour: Default::default(),
    };
    preprocess(source.as_ref(), &Options::parse(options).unwrap(), &dialect, &Headers)
}

fn spellings(program: &Preprocessed, tokens: &[Token]) -> String {
    let words: Vec<_> =
        tokens.iter().map(|token| token.spelling(&program.session.symbols)).collect();
    words.join(" ").trim_end().into()
}

/// Checks the tokens, and that the printed text gives the same ones on the same lines.
#[track_caller]
fn check_with(options: &str, source: impl AsRef<[u8]>, expected: &str) {
    let first = run(source, options);
    let second = run(first.to_string(), options);
    let [before, after] = [&first, &second].map(|program| {
        assert_eq!(program.session.log(), "");
        assert_eq!(spellings(program, &program.tokens), expected);
        let tokens = &program.tokens[..program.tokens.len() - 1];
        let positions =
            tokens.iter().map(|token| program.session.sources.position(token.span).unwrap());
        (positions.map(|at| (at.file, at.line)).collect::<Vec<_>>(), pragmas(program))
    });
    assert_eq!(before, after);
}

#[track_caller]
fn check(source: impl AsRef<[u8]>, expected: &str) {
    check_with("", source, expected);
}

fn pragmas(program: &Preprocessed) -> Vec<String> {
    let describe = |pragma: &Pragma| match &pragma.kind {
        PragmaKind::Unroll(count) => {
            format!("{} unroll {}", pragma.position, spellings(program, count))
        }
        other => format!("{} {other:?}", pragma.position),
    };
    program.pragmas.iter().map(describe).collect()
}

#[track_caller]
fn check_error(source: &str, expected: &str) {
    let log = run(source, "").session.log();
    assert_eq!(log.lines().next().unwrap_or_default(), format!("error: {expected}"), "{log}");
}

#[track_caller]
fn check_log(source: &str, expected: Expect) {
    expected.assert_eq(&run(source, "").session.log());
}

#[test]
fn tokens_are_as_long_as_can_be() {
    check(
        "a+++b<<=1.e+5f...x..0x1p-2->'\\''\"//\"",
        "a ++ + b <<= 1.e+5f...x..0x1p-2 -> '\\'' \"//\"",
    );
    check("a<:1:><%%>??(??)x..y", "a [ 1 ] { } [ ] x . . y");
    check("in\\\nt x/\\\n* c *\\\n/+\\  \n= // d\\\ne\n1", "int x += 1");
    check("a \\\né", "a é");
    check("größe gr\\u00f6ße $x", "größe größe $x");
}

#[test]
fn files_as_editors_save_them() {
    check(
        b"\xef\xbb\xbf#define A 1 \\\r\n + 2\r\nA /* caf\xe9 */ \"\xe9\"\r__LINE__\0",
        "1 + 2 \"é\" 4",
    );
    check("a\u{a0}b\u{feff}\x1a", "a b");
    check_error("#include \"wide.h\"", "'wide.h' is in UTF-16: save it as UTF-8");
    check_error("i\0n\0t\0", "'<source>' is in UTF-16: save it as UTF-8");
}

#[test]
fn rescanning_stops_at_a_macros_own_name() {
    check("#define a b + a\n#define b a * b\na, b", "a * b + a , b + a * b");
    check("#define f(x) x + f\nf(1)(2) f(f(3))", "1 + f ( 2 ) 3 + f + f");
    check("#define f(a) a * g\n#define g(a) f(a)\nf(2)(9)", "2 * 9 * g");
    check("#define id(x) x\n#define open id(open\nopen)", "open");
    check("#define f(x) <x>\n#define g f\ng\n\n(1) f; g", "< 1 > f ; f");
    check(
        "#define E\n#define later(m) m E\n#define id(x) x\n#define one() 1\nlater(one)() id(later(one)())",
        "one ( ) 1",
    );
}

#[test]
fn pasting_and_stringifying() {
    let prelude = "#define cat(a, b) a ## b\n#define xcat(a, b) cat(a, b)\n#define s(x) #x\n#define xs(x) s(x)\n#define N 4\n";
    check(
        format!(
            "{prelude}cat(int, N) xcat(int, N) cat(,) cat(a b,) cat(, N) cat(<, <=) cat(1., 5f)"
        ),
        "intN int4 a b 4 <<= 1.5f",
    );
    check(
        format!("{prelude}s( a  +\nb\"\\n\"'\"' ) xs(-N cat(x,y)) s() s(\\n)"),
        r#""a + b\"\\n\"'\"'" "-4 xy" "" "\n""#,
    );
    check(
        "#define t(a, b, c) [a ## b ## c]\nt(1,,3) t(,,3) t(,,) t(,2,)",
        "[ 13 ] [ 3 ] [ ] [ 2 ]",
    );
    check(
        "#define both(a, b) a##b b\n#define H # ## #\nboth(x,y)\nH\n#define P #\nP x",
        "xy y ## # x",
    );
    check_error(&format!("{prelude}cat(+, -)"), "pasting makes '+-', which is not one token");
    check_error(&format!("{prelude}cat(/, /)"), "pasting makes '//', which is not one token");
}

#[test]
fn variable_arguments() {
    check(
        "#define v(a, ...) a: __VA_ARGS__ #__VA_ARGS__\nv(1) v(1, 2, (3, 4))",
        "1 : \"\" 1 : 2 , ( 3 , 4 ) \"2, (3, 4)\"",
    );
    check("#define p(f, rest...) q(f, ## rest)\np(1) p(1, 2, 3)", "q ( 1 ) q ( 1 , 2 , 3 )");
    check(
        "#define p(f, ...) [f, ## __VA_ARGS__]\n#define q(...) [0, ## __VA_ARGS__]\np(1,) q()",
        "[ 1 , ] [ 0 ]",
    );
    check(
        "#define o(a, ...) a __VA_OPT__(, (__VA_ARGS__)) a ## __VA_OPT__(x)\no(b) o(b, 2)",
        "b b b , ( 2 ) bx",
    );
}

#[test]
fn conditions() {
    let truths = [
        "-1 < 0 && -1 > 0u && 0xffffffffffffffff > 0",
        "1 + 2 * 3 == 7 && -7 / 2 == -3 && -7 % 2 == -1 && -8 >> 1u == -4 && 8 - 2 - 1 == 5",
        "1 || 1 / 0",
        "(0 ? 1 % 0 : 0 ? 2 : 3) == 3 && (1 ? -1 : 0u) > 0",
        "'a' == 97 && !unknown && ~0 == -1 && true",
        "defined FLT_MAX && defined(cl_khr_fp64) && !defined(cl_khr_fp16) && HAS",
        "__has_include(<lib/b.h>) && !__has_include(\"c.h\")",
    ];
    for truth in truths {
        check(format!("#define HAS defined(HAS)\n#if {truth}\nyes\n#else\nno\n#endif"), "yes");
    }
    check(
        "#if 0\ndon't\n#if (\n#else\n#endif\n#bad\n/*\n#else\n*/\n#elif 1\na\n#elif 1/0\nb\n#else\nc\n#endif",
        "a",
    );
    check("#ifdef A\n\n#elifndef B\n#\nb\n#endif // B", "b");
    check("#define f(a, b) b a\nf(1,\n#ifndef X\n2\n#else\n3\n#endif\n)", "2 1");
}

#[test]
fn includes() {
    check_with("-I first -I second", "#include <twice.h>", "1 2 0");
    check_with(
        "-I \"my dir\"",
        "#include <once.h>\n#include \"sub/near.h\"\n#include \"once.h\"",
        "once \"my dir/sub/near.h\"",
    );
    check_with(
        "-D S(x)=#x -D XS(x)=S(x) -DDIR=lib",
        "#include XS(DIR/a.h)\n#define B <lib/b.h>\n#include B",
        "a b b",
    );
    check_with("-s \"my dir/main.cl\"", "#include \"once.h\"", "once");
    check_error("#include <none.h>\nint", "'none.h' was not found");
    check_error("#include \"locked.h\"", "cannot read 'locked.h': permission denied");
}

#[test]
fn options_and_predefined_macros() {
    check_with(
        "-DA -D B=(1,2); -DC= -DD -UD -DF(x)=x*x -DM_PI=3",
        "A B C D F(2) M_PI",
        "1 ( 1 , 2 ) ; D 2 * 2 3",
    );
    check_with("\"-DA=1\n#define B 2\"", "B", "B");
    check(
        "__OPENCL_C_VERSION__ __opencl_c_images __FAST_RELAXED_MATH__",
        "120 __opencl_c_images __FAST_RELAXED_MATH__",
    );
    check_with(
        "-cl-std=CL3.0 -cl-fast-relaxed-math",
        "__OPENCL_C_VERSION__ __opencl_c_images __FAST_RELAXED_MATH__",
        "300 1 1",
    );
    check(
        "CHAR_BIT\n#undef CHAR_BIT\nCHAR_BIT\n#define INT_MAX 1\nINT_MAX __COUNTER__ __COUNTER__",
        "8 CHAR_BIT 1 0 1",
    );
    check("#define L __LINE__\n#line 40 \"a\\\\b\"\nL __FILE__\n# 7\n\nL", "40 \"a\\\\b\" 8");
}

#[test]
fn pragmas_keep_their_place() {
    let source = "#define N 4\n#define twice(x) x x\n#define P(x) _Pragma(#x)\n#pragma unroll N + 1\na\n\
                  twice(b\n#pragma nounroll\nc)\n#pragma whatever 'x\nP(OPENCL FP_CONTRACT OFF) d\n\
                  #pragma pack(push, 2)\n#pragma pack(pop)\n\
                  #pragma push_macro(\"N\")\n#undef N\nN\n#pragma pop_macro(\"N\")\nN";
    check(source, "a b c b c d N 4");
    let expected = [
        "0 unroll 4 + 1",
        "2 unroll 1",
        "4 unroll 1",
        "5 Contract(false)",
        "6 Pack(Some(2))",
        "6 Pack(None)",
    ];
    assert_eq!(pragmas(&run(source, "")), expected);
}

#[test]
fn mistakes_are_named() {
    check_error("#define f(a, a)", "two parameters are named 'a'");
    check_error("#define f(a) #b", "'#' needs a parameter after it");
    check_error("#define f ## x", "'##' needs a token on each side");
    check_error("#define f(a)\nf(1", "the arguments of 'f' have no ')'");
    check_error("#if 1 +\n#endif", "expected a value");
    check_error("#if 1 / 0\n#endif", "division by zero");
    check_error("#if defined\n#endif", "'defined' needs one macro name");
    check_error("#if 0\n#else\n#else\n#endif", "#else after #else");
    check_error("#if 0\n", "this conditional has no #endif");
    check_error("#endif", "#endif without #if");
    check_error("#error don't  do this", "#error don't  do this");
    check_error("a /* b", "this comment is never closed");
    check_error("a \"b\n", "missing terminating \" character");
    check_error("a “b”", "stray '“' (U+201C) in the program");
}

#[test]
fn limits_end_runaway_input() {
    check_error("#include \"self.h\"", "includes nest more than 256 deep");
    check_error(
        &format!("#define f(x) x\n{}{}", "f(".repeat(300), ")".repeat(300)),
        "macro calls nest more than 256 deep",
    );
    check_error(
        &format!("#if {}\n#endif", "(-".repeat(300)),
        "the expression nests more than 256 deep",
    );
    let wide = format!("#define f(x) {}\nf(f(f(1)))", "x ".repeat(400));
    let mut preprocessed = run(wide, "");
    assert!(preprocessed.session.log().starts_with("error: macros expand to more than"));
    assert_eq!(preprocessed.tokens.pop().map(|token| token.kind), Some(TokenKind::End));
}

#[test]
fn the_log_shows_macros_and_includes() {
    let source = "#define INNER 1 @ 2\n#define OUTER(x) x INNER\nint a = OUTER(3);\n#include \"bad.h\"\n#define INNER 2\nOUTER(1, 2)";
    check_log(
        source,
        expect![[r#"
        error: stray '@' (U+0040) in the program
          --> <source>:3:9
          |
        3 | int a = OUTER(3);
          |         ^^^^^

        note: expanded from macro 'OUTER'
          --> <source>:2:20
          |
        2 | #define OUTER(x) x INNER
          |                    ^^^^^

        note: expanded from macro 'INNER'
          --> <source>:1:17
          |
        1 | #define INNER 1 @ 2
          |                 ^

        error: stray '@' (U+0040) in the program
          --> bad.h:2:3
          |
        2 |   @
          |   ^
          |
          = included from <source>:4

        warning: 'INNER' is redefined
          --> <source>:5:9
          |
        5 | #define INNER 2
          |         ^^^^^

        note: it was defined here
          --> <source>:1:9
          |
        1 | #define INNER 1 @ 2
          |         ^^^^^

        error: the macro 'OUTER' takes 1 argument, not 2
          --> <source>:6:1
          |
        6 | OUTER(1, 2)
          | ^^^^^

        note: it is defined here
          --> <source>:2:9
          |
        2 | #define OUTER(x) x INNER
          |         ^^^^^

    "#]],
    );
}

#[test]
fn the_log_is_short() {
    let log = run("@ ".repeat(100_000), "").session.log();
    assert!(log.len() < 8000 && log.ends_with("note: only the first 20 errors are shown\n"));
    assert!(run("#warning x", "-Werror").session.diagnostics.has_errors());
    assert_eq!(run("#warning x", "-w").session.log(), "");
}
