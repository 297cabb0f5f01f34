// Casts a camera's ray at the instances of its view.

int mesh_of(int instance, bool is_finer) {
    return is_finer ? instances[instance].finer_mesh : instances[instance].mesh;
}

bool intersect_instance(int instance, vec3 ray, bool is_finer, float near, float far, out Hit hit) {
    return intersect_as(instance, mesh_of(instance, is_finer), ray, near, far, hit);
}

// The ray passes through the pixel. Instances are in the world's order, so the last of coincident geoms shows.
Hit nearest_opaque(ivec2 pixel, vec3 ray, bool is_finer) {
    Hit nearest = Hit(INFINITY, BACKGROUND, 0);
    int end = contains(view.covered, pixel) ? view.first_instance + view.opaque_count : 0;
    for (int instance = view.first_instance; instance < end; instance++) {
        if (!contains(instances[instance].region, pixel)) continue;
        Hit hit;
        if (intersect_instance(instance, ray, is_finer, view.clip_m, nearest.depth * DEPTH_TIE, hit)) {
            nearest = Hit(min(hit.depth, nearest.depth), instance, hit.face);
        }
    }
    return nearest;
}
