// Finds where silhouettes and creases pass between the centres of adjacent pixels, as cpu/silhouettes.py does.
// Both pixels of a pair work out its edge alike, and each keeps its own share.

layout(local_size_x = TILE_SIDE, local_size_y = TILE_SIDE) in;

const int CROSSING_PROBES = 8;

Segment shortened(Segment segment, float extent) {
    return Segment(segment.start, segment.offset * extent, segment.hit, NO_FACE);
}

// Returns where the second surface comes in front of the first, if either has creases.
float search_crossing(Segment first, Segment second, float low, float high, float bias) {
    float spacing = (high - low) / CROSSING_PROBES;
    float earlier_lead = 0;
    for (int probe = 0; probe < CROSSING_PROBES; probe++) {
        float position = low + spacing * (probe + 0.5);
        float lead = trace_surface(shortened(first, position)).inverse_depth * bias;
        lead -= trace_surface(shortened(second, 1 - position)).inverse_depth;
        if (!(lead > 0)) return low + spacing * (probe == 0 ? 0.25 : probe - 0.5 + earlier_lead / (earlier_lead - lead));
        earlier_lead = lead;
    }
    return high - spacing / 4;
}

// Returns a surface's inverse depth at two positions along its segment, taking it as flat.
vec2 inverse_depths(Segment segment, Trace trace, vec2 positions) {
    float start = 1 / segment.hit.depth;
    return start + (trace.inverse_depth - start) / max(trace.extent, 1e-9) * positions;
}

// Returns where one pixel's surface gives way to the other's, from 0 to 1 between their centres.
float edge_position(Segment first, Segment second) {
    Trace ahead = trace_surface(first);
    if (ahead.outcome == CONNECTED) return ahead.extent;
    Trace back = trace_surface(second);
    if (back.outcome == CONNECTED) return 1 - back.extent;
    float low = 1 - back.extent;  // The two overlap from `low` to `high`.
    float high = ahead.extent;
    if (low >= high) return (low + high) / 2;
    vec2 leads = inverse_depths(first, ahead, vec2(low, high)) - inverse_depths(second, back, 1 - vec2(low, high));
    if (max(abs(leads.x), abs(leads.y)) < INVERSE_DEPTH_TIE / first.hit.depth) {
        // They are coplanar. A surface that won its pixel, although the other reaches it, wins the overlap.
        return low == 0 && high < 1 ? high : high == 1 && low > 0 ? low : (low + high) / 2;
    }
    // This multiplies the first's inverse depth, so that the later of two geoms wins where they coincide.
    int order = first.hit.instance - second.hit.instance;
    float bias = order == 0 ? 1 : order > 0 ? DEPTH_TIE : 1 / DEPTH_TIE;
    leads += (bias - 1) / first.hit.depth;
    if (!(leads.x > 0 && leads.y < 0)) return leads.x + leads.y > 0 ? high : low;  // One is nearer throughout.
    if (ahead.outcome == SMOOTH && back.outcome == SMOOTH) return low + (high - low) * leads.x / (leads.x - leads.y);
    return search_crossing(first, second, low, high, bias);
}

bool has_contrast(int first, int second) {
    return any(greaterThanEqual(abs(load_rgb(first) - load_rgb(second)), ivec3(CONTRAST_MIN)));
}

// As `edge_position`, between a pixel and the next on its right or below. It is MIDPOINT where no edge shows.
float edge_after(ivec2 pixel, ivec2 offset) {
    int first = index_of(pixel);
    int second = index_of(pixel + offset);
    ivec2 seen = visibility[first];
    ivec2 next = visibility[second];
    bool is_one_geom = seen.x == next.x;
    if (is_one_geom && (seen.y == next.y || !has_contrast(first, second))) return MIDPOINT;
    if (view.samples_per_side > 1 && (is_detailed(seen.x) || is_detailed(next.x))) return MIDPOINT;
    return edge_position(
        Segment(pixel, offset, Hit(depths[first], seen.x, seen.y), is_one_geom ? next.y : NO_FACE),
        Segment(pixel + offset, -offset, Hit(depths[second], next.x, next.y), is_one_geom ? seen.y : NO_FACE)
    );
}

// A slanted edge is found along both axes. This scales the shares so that they add up to the larger axis's.
ivec4 normalize_shares(ivec4 found) {
    ivec2 axes = found.xz + found.yw;
    int total = max(axes.x + axes.y, 1);
    ivec4 scaled = (2 * found * max(axes.x, axes.y) + total) / (2 * total);
    // Rounding can exceed a whole pixel, but only where both shares of an axis are large.
    int excess = max(scaled.x + scaled.y + scaled.z + scaled.w - FULL_COVERAGE, 0);
    return scaled - (scaled.x > scaled.z ? ivec4(excess, 0, 0, 0) : ivec4(0, 0, excess, 0));
}

void main() {
    ivec2 pixel = select_pixel();
    if (!contains(view.region, pixel)) return;
    ivec4 found = ivec4(0);
    int sides = view.color != 0 && contains(view.covered + ivec4(-1, -1, 1, 1), pixel) ? 4 : 0;
    for (int side = 0; side < sides; side++) {
        ivec2 neighbor = pixel + SIDES[side];
        if (!contains(view.region, neighbor)) continue;
        float edge = edge_after(min(pixel, neighbor), abs(SIDES[side]));
        float beyond = (side & 1) == 0 ? edge - MIDPOINT : MIDPOINT - edge;
        if (beyond > 0) found[side] = int(min(beyond, MIDPOINT) * FULL_COVERAGE + 0.5);
    }
    store_edges(index_of(pixel), normalize_shares(found), ivec4(0), 0);
}
