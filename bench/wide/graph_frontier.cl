typedef struct { int first, degree; } Node;
// One level of a breadth-first search.
kernel void graph_frontier(global const Node *nodes, global const int *edges, global const char *frontier,
                           global const char *visited, global char *next, int count) {
    int id = get_global_id(0);
    if (id < count && frontier[id])
        for (int e = nodes[id].first; e < nodes[id].first + nodes[id].degree; e++)
            if (!visited[edges[e]]) next[edges[e]] = 1;
}
