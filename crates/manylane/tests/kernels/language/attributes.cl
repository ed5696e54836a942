#define ATTRIBUTE(...) __attribute__((__VA_ARGS__))

struct ATTRIBUTE(packed) Early;
typedef struct ATTRIBUTE(aligned(32)) Named Named;
struct Early { char tag; int value; };
struct Named { int value; };
struct Late { char tag; int value; };
struct ATTRIBUTE(packed) Late;
struct Widest { float x, y, z; } ATTRIBUTE(aligned);
struct [[gnu::packed]] Bracketed { char tag; long value [[maybe_unused]]; };
struct Member { char tag; int value ATTRIBUTE(__aligned__(16)); _Alignas(0) char last; };

enum ATTRIBUTE(packed) Small;
enum Small { LEAST [[deprecated]], GREATEST = 255 };
enum ATTRIBUTE(aligned(8)) Spaced { ONLY };
enum Halved { HALVED } ATTRIBUTE(mode(HI));
typedef unsigned Byte ATTRIBUTE(mode(__QI__));
typedef float Wide ATTRIBUTE(mode(DF));
typedef int Pair ATTRIBUTE(vector_size(8));
ATTRIBUTE(unused);

#pragma options align=packed
struct ByPragma { char tag; int value; };
#pragma options align=reset
struct AfterPragma { char tag; int value; };

ATTRIBUTE(opencl_constant) int fixed = 5;
[[clang::overloadable]] int space(ATTRIBUTE(opencl_global) int *p) { return 1; }
int space [[clang::overloadable]] (int [[clang::opencl_private]] *p) { return 2; }

TEST {
    struct Early early;
    struct Member member;
    CHECK(sizeof early == 5 && sizeof(Named) == 32 && sizeof(struct Late) == 8);
    CHECK(sizeof(struct Widest) == 16 && sizeof(struct Bracketed) == 9);
    CHECK(__alignof__(early.value) == 1 && __alignof__(member.value) == 16);
    CHECK(sizeof(enum Small) == 1 && _Alignof(enum Spaced) == 8 && sizeof(enum Halved) == 2);
    CHECK((Byte)(Z - 1) == 255 && sizeof(Wide) == 8);
    CHECK(sizeof(struct ByPragma) == 5 && sizeof(struct AfterPragma) == 8);
    CHECK(((Pair)(long)(Z + 1))[1] == 0 && ((Pair)(float2)(Z + 1))[1] == 0x3f800000);

    int (ATTRIBUTE(unused) own) = Z, aligned [[gnu::aligned(32)]], plain [[aligned(32), other::packed]];
    __typeof__(aligned) copy;
    CHECK(__alignof__(aligned) == 32 && __alignof__(plain) == 4 && __alignof__(copy) == 4);

    ATTRIBUTE(opencl_local) int first[2];
    int second[2] ATTRIBUTE(opencl_local);
    TYPE(&first[0], local int *);
    TYPE(&second[0], local int *);
    TYPE(&fixed, constant int *);
    CHECK(space(out) == 1 && space(&own) == 2);

    ATTRIBUTE(from_another_vendor(1, (2))) outer: ATTRIBUTE(unused) inner:
    [[whatever]] for (int i = 0; i < 3; i++) own++;
    switch (own) {
    ATTRIBUTE(whatever) case 3: own += 10; [[fallthrough]];
    default: own += 100; ATTRIBUTE(fallthrough);
    case 0: ;
    }
    CHECK(own == 113);

    #define OVERLOADABLE overloadable
    CHECK(__has_attribute(OVERLOADABLE) && __has_attribute(__packed__) && !__has_attribute(nonsense));
    CHECK(__has_c_attribute(gnu::packed) && !__has_c_attribute(packed) && !__has_c_attribute(clang::packed));
    CHECK(__has_c_attribute(fallthrough) == 201910 && __is_identifier(own) && !__is_identifier(typedef));
    CHECK(__has_builtin(__builtin_clzl) && __has_builtin(__builtin_sinhf) && !__has_builtin(__builtin_no));
    CHECK(__has_builtin(__builtin_choose_expr) && !__has_builtin(sizeof) && !__has_builtin(__ml_fabs));
    CHECK(__has_extension(c_static_assert) && !__has_feature(c_static_assert) && !__has_feature(modules));
    CHECK(__has_feature(attribute_overloadable) && __has_extension(attribute_overloadable));
}
