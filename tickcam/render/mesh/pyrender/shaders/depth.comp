// The depth of the opaque geoms, and nothing else.

layout(local_size_x = TILE_SIDE, local_size_y = TILE_SIDE) in;

layout(std430, binding = LEVELS) restrict readonly buffer Levels { Level levels[]; };

// Returns the mesh of the coarsest level that the view may draw.
int mesh_of(int instance) {
    float allowed_m = view.error_rad * instances[instance].allowed_m_per_rad;
    int first = instances[instance].levels / LEVELS_MAX;
    int count = view.error_rad > 0 ? instances[instance].levels % LEVELS_MAX : 0;
    int mesh = instances[instance].mesh;
    for (int level = first; level < first + count; level++) {
        if (levels[level].error_m <= allowed_m) mesh = levels[level].mesh;
    }
    return mesh;
}

void main() {
    ivec2 pixel = select_pixel();
    if (!contains(view.region, pixel)) return;
    vec3 ray = ray_through(pixel);
    vec2 margin = 0.5 / view.focal;  // For rounding.
    float nearest = INFINITY;
    for (int instance = view.first_instance; instance < view.first_instance + view.instance_count; instance++) {
        vec4 rays = instances[instance].rays;
        if (any(lessThan(ray.xy + margin, rays.xy)) || any(greaterThan(ray.xy - margin, rays.zw))) continue;
        Hit hit;
        if (intersect_as(instance, mesh_of(instance), ray, view.clip_m, nearest, hit)) nearest = hit.depth;
    }
    depths[index_of(pixel)] = nearest;
}
