// One Louvain pass: each vertex of a weighted graph picks the neighbouring community that gains most.
#define SLOTS 64
#define SHORT_LIST 8
#define EMPTY 0xFFFFFFFFu

typedef struct { uint target; uint weight; } Edge;
typedef struct { uint community; long gain; } Choice;
typedef struct {
    __global const uint *community, *total, *members;
    long twice_weight;
    uint own, strength;
} Context;

static uint mix32(uint h)
{
    h = (h ^ (h >> 16)) * 0x45d9f3bu;
    return h ^ (h >> 15);
}

// Gains are scaled by the graph's weight, so that they stay whole numbers.
static void consider(const Context *c, uint community, uint link, Choice *best)
{
    long others = c->total[community];
    if (community == c->own) others -= c->strength;
    long gain = c->twice_weight * link - others * c->strength;
    if (gain > best->gain || (gain == best->gain && community < best->community)) {
        best->gain = gain;
        best->community = community;
    }
}

static void scan_short(const Context *c, __global const Edge *edges, uint degree, uint self, Choice *best)
{
    uint ids[SHORT_LIST], links[SHORT_LIST], n = 0;
    for (uint e = 0; e < degree; e++) {
        if (edges[e].target == self) continue;
        uint id = c->community[edges[e].target], at = 0;
        while (at < n && ids[at] != id) at++;
        if (at == n) { ids[n] = id; links[n++] = 0; }
        links[at] += edges[e].weight;
    }
    while (n--) consider(c, ids[n], links[n], best);
}

// Returns false if the table filled up.
static bool scan_hashed(const Context *c, __global const Edge *edges, uint degree, uint self,
                        uint part, uint parts, Choice *best)
{
    uint keys[SLOTS], links[SLOTS], used = 0;
    for (int i = 0; i < SLOTS; i++) keys[i] = EMPTY;
    for (uint e = 0; e < degree; e++) {
        const Edge edge = edges[e];
        if (edge.target == self) continue;
        const uint id = c->community[edge.target], h = mix32(id);
        if (((h >> 8) & (parts - 1)) != part) continue;
        uint slot = h % SLOTS;
        while (keys[slot] != id && keys[slot] != EMPTY) slot = (slot + 1) % SLOTS;
        if (keys[slot] == EMPTY) {
            if (++used > SLOTS * 7 / 8) return false;
            keys[slot] = id;
            links[slot] = 0;
        }
        links[slot] += edge.weight;
    }
    for (int i = 0; i < SLOTS; i++)
        if (keys[i] != EMPTY) consider(c, keys[i], links[i], best);
    return true;
}

__kernel void community_moves(__global const uint *offsets, __global const Edge *edges,
                              __global const uint *community, __global const uint *total,
                              __global const uint *members, __global const uint *strength,
                              __global uint *chosen, __global uint *moves, long twice_weight, uint vertices)
{
    __local uint moved;
    const uint v = get_global_id(0);
    if (get_local_id(0) == 0) moved = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (v < vertices) {
        const Context c = {community, total, members, twice_weight, community[v], strength[v]};
        const uint begin = offsets[v], degree = offsets[v + 1] - begin;
        Choice best = {c.own, LONG_MIN};
        consider(&c, c.own, 0, &best);
        if (degree <= SHORT_LIST) {
            scan_short(&c, edges + begin, degree, v, &best);
        } else {
            uint parts = 1, part = 0;
            while (part < parts) {
                if (scan_hashed(&c, edges + begin, degree, v, part, parts, &best)) part++;
                else { parts *= 2; part = 0; }
            }
        }
        // Two lone vertices would swap for ever.
        if (c.members[c.own] == 1 && c.members[best.community] == 1 && best.community > c.own)
            best.community = c.own;
        chosen[v] = best.community;
        if (best.community != c.own) atomic_inc(&moved);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0 && moved) atomic_add(moves, moved);
}
