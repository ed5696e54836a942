// Second-order random walks over a weighted graph for node embeddings, by alias tables and rejection.
typedef uint vertex_t;
typedef ulong edge_t;
#define INVALID ((vertex_t)-1)
#define MAX_TRIALS 32
#define RECENT 4

typedef struct { ushort threshold, alias; } alias_entry;

typedef struct {
  global const edge_t *indptr;
  global const vertex_t *indices;
  global const alias_entry *aliases;
} graph_view;

typedef struct { uint s[4]; } xoshiro;

uint next_random(xoshiro *g) {
  const uint result = rotate(g->s[1] * 5, 7u) * 9, t = g->s[1] << 9;
  g->s[2] ^= g->s[0];
  g->s[3] ^= g->s[1];
  g->s[1] ^= g->s[2];
  g->s[0] ^= g->s[3];
  g->s[2] ^= t;
  g->s[3] = rotate(g->s[3], 11u);
  return result;
}

xoshiro seeded(ulong z) {
  xoshiro g;
  for (int i = 0; i < 4; ++i) {
    ulong x = z += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    g.s[i] = (x ^ (x >> 27)) * 0x94d049bb133111eb >> 32;
  }
  return g;
}

uint degree(const graph_view *g, vertex_t v) { return g->indptr[v + 1] - g->indptr[v]; }

bool has_edge(const graph_view *g, vertex_t from, vertex_t to) {
  global const vertex_t *first = g->indices + g->indptr[from];
  uint n = degree(g, from);
  while (n > 8) {
    const uint step = n / 2;
    if (first[step] <= to) {
      first += step;
      n -= step;
    } else {
      n = step;
    }
  }
  for (uint i = 0; i < n; ++i)
    if (first[i] >= to) return first[i] == to;
  return false;
}

vertex_t weighted_neighbor(const graph_view *g, vertex_t v, xoshiro *rng) {
  const edge_t begin = g->indptr[v];
  const uint r = next_random(rng);
  uint pick = mul_hi(r, degree(g, v));
  const alias_entry entry = g->aliases[begin + pick];
  if ((r & 0xffff) >= entry.threshold) pick = entry.alias;
  return g->indices[begin + pick];
}

// The three odds, out of 65536, are of going back, of staying near, and of moving away.
vertex_t biased_neighbor(const graph_view *g, vertex_t previous, vertex_t v, uint3 odds, xoshiro *rng) {
  vertex_t candidate = INVALID;
  for (int trial = 0; trial < MAX_TRIALS; ++trial) {
    candidate = weighted_neighbor(g, v, rng);
    const uint dart = next_random(rng) >> 16;
    if (candidate == previous) {
      if (dart < odds.x) break;
    } else if (dart < min(odds.y, odds.z) || dart < (has_edge(g, previous, candidate) ? odds.y : odds.z)) {
      break;
    }
  }
  return candidate;
}

kernel void biased_walks(global const edge_t *indptr, global const vertex_t *indices, global const alias_entry *aliases,
                         global vertex_t *walks, global uint *visits, uint vertices, uint length, uint back, uint near,
                         uint away, uint restart, ulong seed) {
  const graph_view g = {indptr, indices, aliases};
  const size_t walker = get_global_id(0);
  const vertex_t home = walker * 7919 % vertices;
  global vertex_t *path = walks + walker * length;
  xoshiro rng = seeded(seed + 4 * walker * 0x9e3779b97f4a7c15);
  vertex_t recent[RECENT] = {INVALID, INVALID, INVALID, INVALID}, previous = INVALID, v = home;
  // Edges go both ways, so only a walk that starts on a lone vertex is stuck.
  const uint steps = degree(&g, home) ? length : 0;
  uint step = 0;
  while (step < steps) {
    bool fresh = true;
    for (int i = 0; i < RECENT; ++i) fresh &= recent[i] != v;
    if (fresh) atomic_inc(visits + v);
    recent[step % RECENT] = path[step] = v;
    ++step;
    if (next_random(&rng) >> 16 < restart) {
      previous = INVALID;
      v = home;
      continue;
    }
    const vertex_t next = previous == INVALID ? weighted_neighbor(&g, v, &rng)
                                              : biased_neighbor(&g, previous, v, (uint3)(back, near, away), &rng);
    previous = v;
    v = next;
  }
  for (; step < length; ++step) path[step] = INVALID;
}
