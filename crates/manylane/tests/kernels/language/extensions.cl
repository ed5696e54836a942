#define SWAP(a, b) ({ __typeof__(a) held = a; a = b; b = held; })
typedef float quad __attribute__((ext_vector_type(4)));
typedef struct { char tag; int words[3]; } Packet;
_Static_assert(sizeof(quad) == 16, "four lanes");

int first_odd(int from) {
    for (;; from++) {
        int next = ({ if (from & 1) return from; from + 1; });
        if (next > 100) return -1;
    }
}

TEST {
    int a = Z + 1, b = Z + 2;
    SWAP(a, b);
    CHECK(a == 2 && b == 1 && first_odd(Z + 4) == 5);
    CHECK(({ Packet packet = {1, {2, Z + 3}}; packet; }).words[1] == 3);
    CHECK(({ int n = Z; again: if (++n < 3) goto again; n; }) + a == 5);
    CHECK((a++ ?: 9) == 2 && a == 3 && (Z ?: 9) == 9);
    CHECK(__builtin_offsetof(Packet, words[2]) == 12 && _Alignof(long3) == 32);
    CHECK(__builtin_astype(Z + 1.0f, uint) == 0x3f800000);
    CHECK(__builtin_expect(Z + 5, 0) == 5 && !__builtin_expect(Z, 1));
    CHECK(sizeof(__func__) == 5 && __func__[Z + 1] == 'e');

    CHECK(__builtin_clz(Z + 1) == 31 && __builtin_ctzl(Z + 8) == 3 && __builtin_popcountll(Z - 1) == 64);
    char text[] = "abcde", *at = text;
    __builtin_memmove(text + 1, text, Z + 2);
    CHECK(__builtin_memset(at++, 'x', Z + 1) == text && text[0] == 'x' && text[2] == 'b' && *at == 'a');

    quad q = {1, 2, 3, Z + 4.5f};
    SAME(__builtin_convertvector(q, int4), (int4)(1, 2, 3, 4));
    SAME(__builtin_shufflevector(q, -q, 7, 0), (float2)(-4.5f, 1));

    const int length = 2 + 1;
    int sized[length * 2] __attribute__((aligned(64), unused, whatever(1, (2))));
    CHECK(sizeof sized == 24 && (size_t)sized % 64 == 0);
}
