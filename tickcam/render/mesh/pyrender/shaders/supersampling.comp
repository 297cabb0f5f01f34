// Supersamples the detailed meshes of a small view, as ../supersampling.py does. A work group takes a run of
// pixels from the view's window. Each invocation casts one sample, and then one for each pixel resolves them.

layout(local_size_x = SAMPLES_PER_GROUP) in;

// A surface is an object, or one of these.
const int DETAILED = NOTHING - 1;
const int OUTSIDE = NOTHING - 2;
const int FRAGMENT = 4;  // In place of a side.

shared int sample_surfaces[SAMPLES_PER_GROUP];
shared float sample_depths[SAMPLES_PER_GROUP];
shared uint sample_colors[SAMPLES_PER_GROUP];  // The fourth byte is 1, so that a sum counts them.
shared uint sample_texels[SAMPLES_PER_GROUP];  // Likewise.

int surface_of(int instance) {
    return is_detailed(instance) ? DETAILED : object_of(instance);
}

int surface_at_center(ivec2 pixel) {
    return contains(view.region, pixel) ? surface_of(visibility[index_of(pixel)].x) : OUTSIDE;
}

ivec2 window_pixel(int number) {
    int columns = max(view.window.z - view.window.x, 1);
    return view.window.xy + ivec2(number % columns, number / columns);
}

// From the pixel's centre, in halves of the samples' spacing.
ivec2 sample_offset(int number) {
    int count = view.samples_per_side;
    return 2 * ivec2(number % count, number / count) + 1 - count;
}

void cast_sample(ivec2 pixel, int number, int slot) {
    vec3 ray = ray_through(pixel + 0.5 * sample_offset(number) / view.samples_per_side);
    Hit hit = nearest_opaque(pixel, ray, true);
    int surface = surface_of(hit.instance);
    ivec3 rgb = ivec3(0);
    vec4 texel = vec4(1);
    if (surface == DETAILED || surface != NOTHING && surface != surface_at_center(pixel)) {
        rgb = to_bytes(shade(hit, ray, true, texel).rgb);
    }
    sample_surfaces[slot] = surface;
    sample_depths[slot] = hit.depth;
    sample_colors[slot] = pack_bytes(ivec4(rgb, 1));
    sample_texels[slot] = pack_bytes(ivec4(to_bytes(texel.rgb), 1));
}

// Returns the side most in a direction whose neighbour shows the surface, or else FRAGMENT.
int side_showing(int surface, ivec4 neighbors, ivec2 toward) {
    int best = FRAGMENT;
    int best_alignment = -SAMPLES_PER_GROUP;
    for (int side = 0; side < 4; side++) {
        int alignment = SIDES[side].x * toward.x + SIDES[side].y * toward.y;
        if (neighbors[side] == surface && alignment > best_alignment) {
            best = side;
            best_alignment = alignment;
        }
    }
    return best;
}

ivec3 mean_color(ivec4 sum) {
    return (2 * sum.rgb + sum.a) / (2 * max(sum.a, 1));
}

// Rounds down, so that a pixel's shares never exceed the whole.
ivec4 shares_of(ivec4 counts, int total) {
    return min(counts * FULL_COVERAGE / total, FULL_COVERAGE - 1);
}

void resolve_pixel(ivec2 pixel, int first_slot, int total) {
    int own = surface_at_center(pixel);
    ivec4 neighbors;
    for (int side = 0; side < 4; side++) neighbors[side] = surface_at_center(pixel + SIDES[side]);
    bool has_detail = own == DETAILED;
    ivec4 side_counts = ivec4(0);
    ivec4 own_sum = ivec4(0);
    ivec4 own_texel_sum = ivec4(0);
    ivec4 fragment_sum = ivec4(0);
    float fragment_depth = INFINITY;
    for (int number = 0; number < total; number++) {
        int surface = sample_surfaces[first_slot + number];
        ivec4 color = unpack_bytes(sample_colors[first_slot + number]);
        int side = side_showing(surface, neighbors, sample_offset(number));
        has_detail = has_detail || surface == DETAILED;
        if (surface == own) {
            own_sum += color;
            own_texel_sum += unpack_bytes(sample_texels[first_slot + number]);
        } else if (side != FRAGMENT) {
            side_counts[side] += 1;
        } else if (surface != NOTHING) {
            fragment_sum += color;
            fragment_depth = min(fragment_depth, sample_depths[first_slot + number]);
        }
    }
    if (!has_detail) return;
    int index = index_of(pixel);
    if (own == DETAILED && own_sum.a > 0) {
        STORE_RGB(rgb_words, index, mean_color(own_sum))
        if (view.has_texture_rgb != 0) texture_colors[index] = pack_bytes(ivec4(mean_color(own_texel_sum), 0));
    }
    ivec4 fragment = ivec4(mean_color(fragment_sum), shares_of(fragment_sum.aaaa, total).a);
    store_edges(index, shares_of(side_counts, total), fragment, fragment_sum.a > 0 ? fragment_depth : 0);
}

void main() {
    int group = select_view(SAMPLE_GROUPS);
    int total = view.samples_per_side * view.samples_per_side;
    int pixel_count = SAMPLES_PER_GROUP / total;
    int slot = int(gl_LocalInvocationID.x);
    ivec2 pixel = window_pixel(group * pixel_count + slot / total);
    if (contains(view.window, pixel)) cast_sample(pixel, slot % total, slot);
    memoryBarrierShared();
    barrier();
    pixel = window_pixel(group * pixel_count + slot);
    if (slot < pixel_count && contains(view.window, pixel)) resolve_pixel(pixel, slot * total, total);
}
