typedef struct Node { struct Node *next; int value; } Node;
typedef struct { char a; float3 b; short c; } Padded;
typedef struct __attribute__((packed)) { char a; int b; long c[2]; } Packed;
typedef struct { char a; char b __attribute__((aligned(8))); } __attribute__((aligned(32))) Wide;
#pragma pack(push, 2)
typedef struct { char a; long b; } Limited;
#pragma pack(pop)
typedef struct { int kind; union { float real; struct { short low, high; }; }; } Variant;
typedef struct { int count; bool flags[2]; int rest[]; } Header;
typedef struct { int x, y; } Point;

Point flipped(Point p) { int x = p.x; p.x = p.y; p.y = x; return p; }

TEST {
    CHECK(sizeof(Padded) == 48 && sizeof(Packed) == 21 && sizeof(Wide) == 32);
    CHECK(sizeof(Limited) == 10 && sizeof(Variant) == 8 && sizeof(Header) == 8);

    Packed packed[2] = {{1, 2, {3, 4}}};
    packed[Z + 1] = packed[Z];
    packed[Z + 1].c[Z + 1] += packed[Z + 1].b;
    CHECK(packed[1].c[1] == 6 && packed[0].c[1] == 4);

    Node tail = {NULL, Z + 2}, head = {&tail, 1};
    CHECK(head.next->value == 2 && !head.next->next && (&head)->value == 1);
    Variant variant = {.high = Z + 0x3f80};
    CHECK(variant.real == 1 && !variant.kind);

    Point p = {Z + 1, 2}, q = flipped(p), r;
    CHECK(p.x == 1 && q.x == 2 && flipped(flipped(q)).y == 1);
    p = (Point){p.y, p.x};
    q = flipped(q);
    CHECK(p.x == 2 && p.y == 1 && q.x == 1 && q.y == 2);
    CHECK((r = Z ? p : q).y == 2 && r.x == 1 && (Z, p).x == 2);

    int storage[4] = {2, 0x100, 7, 8};
    Header *header = (Header *)storage;
    CHECK(header->rest[Z + 1] == 8 && !header->flags[0] && header->flags[1]);
    {
        struct Node { char only; };
        CHECK(sizeof(struct Node) == 1 && sizeof(Node) == 16);
    }
}
