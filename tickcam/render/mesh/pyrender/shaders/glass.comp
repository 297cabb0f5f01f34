// The glass in front of the opaque layer, geom by geom from near to far, with depth peeling within a mesh.
// MuJoCo blends all glass twice, front to back and then back to front. Both orders are accumulated at once.

layout(local_size_x = TILE_SIDE, local_size_y = TILE_SIDE) in;

layout(std430, binding = GLASS_RGB) restrict buffer GlassRgb { uint glass_rgb_words[]; };
layout(std430, binding = GLASS_DEPTH) restrict writeonly buffer GlassDepth { float glass_depths[]; };
layout(std430, binding = GLASS_OBJECTS) restrict writeonly buffer GlassObjects { int glass_objects[]; };
layout(std430, binding = GLASS_ALPHA) restrict writeonly buffer GlassAlpha { float glass_alphas[]; };

// The layers that have been blended so far.
struct Blend {
    vec3 near_on_top;  // Premultiplied.
    vec3 far_on_top;
    float transmittance;  // Through every layer once.
    float depth;  // These two are of the nearest layer.
    int instance;
};

int place_in_world(int instance) {
    return instance == BACKGROUND ? -1 : geoms[instances[instance].geom].index;
}

void add_layer(inout Blend blend, vec4 color, float depth, int instance) {
    vec3 rgb = to_bytes(color.rgb) / 255.0;
    blend.near_on_top += rgb * color.a * blend.transmittance;
    blend.far_on_top = mix(blend.far_on_top, rgb, color.a);
    blend.transmittance *= 1 - color.a;
    if (!(color.a > 0)) return;
    bool wins_tie = place_in_world(instance) > place_in_world(blend.instance) && depth < blend.depth * DEPTH_TIE;
    if (wins_tie || depth * DEPTH_TIE < blend.depth) blend.instance = instance;
    blend.depth = min(depth, blend.depth);
}

void main() {
    ivec2 pixel = select_pixel();
    if (!contains(view.region, pixel)) return;
    int index = index_of(pixel);
    vec3 ray = ray_through(pixel);
    float opaque_depth = depths[index];
    Blend blend = Blend(vec3(0), vec3(0), 1, INFINITY, BACKGROUND);
    int first = view.first_instance + view.opaque_count;
    for (int instance = first; instance < first + view.glass_count; instance++) {
        if (!contains(instances[instance].region, pixel)) continue;
        int shape = geoms[instances[instance].geom].shape;
        // The back of a plane shows in MuJoCo's picture, but its rays pass through, and so does our depth.
        bool is_back_of_plane = shape == PLANE && instances[instance].eye.z < 0;
        float near = view.clip_m;
        for (int peel = 0; peel < (shape == MESH ? PEELS_PER_MESH : 1); peel++) {
            Hit hit;
            if (!intersect_instance(instance, ray, false, near, opaque_depth * DEPTH_TIE, hit)) break;
            hit.depth = min(hit.depth, opaque_depth);
            float depth = is_back_of_plane ? opaque_depth : hit.depth;
            vec4 texel;
            add_layer(blend, shade(hit, ray, false, texel), depth, is_back_of_plane ? visibility[index].x : instance);
            near = hit.depth * PEEL_DEPTH_RATIO;
        }
    }
    float alpha = 1 - blend.transmittance * blend.transmittance;
    bool is_covered = alpha > 0;
    vec3 color = (blend.near_on_top + blend.transmittance * blend.far_on_top) / max(alpha, 1e-30);
    ivec3 rgb = is_covered && view.color != 0 ? to_bytes(color) : ivec3(0);
    STORE_RGB(glass_rgb_words, index, rgb)
    glass_depths[index] = is_covered ? blend.depth : INFINITY;
    glass_objects[index] = is_covered ? object_of(blend.instance) : NOTHING;
    glass_alphas[index] = alpha;
}
