// Casts a camera's ray at the instances of its view.

int mesh_of(int instance, bool is_finer) {
    return is_finer ? instances[instance].finer_mesh : instances[instance].mesh;
}

// Returns whether the ray meets an instance from `near` to before `far`.
bool intersect_instance(int instance, vec3 ray, bool is_finer, float near, float far, out Hit hit) {
    mat3 R_geom_camera = R_geom_camera_of(instance);
    vec3 eye = instances[instance].eye;
    vec3 direction = R_geom_camera * ray;
    int mesh = mesh_of(instance, is_finer);
    hit.instance = instance;
    if (mesh != NO_ADDRESS) {
        vec3 forward = R_geom_camera[2];
        Ray in_geom = Ray(eye, direction, R_geom_camera[0] - ray.x * forward, R_geom_camera[1] - ray.y * forward, forward);
        hit.depth = intersect_mesh(load_mesh(mesh), in_geom, near, far, hit.face);
    } else {
        int geom = instances[instance].geom;
        hit.depth = intersect_primitive(geoms[geom].shape, geoms[geom].size, eye, direction, hit.face);
    }
    return hit.depth >= near && hit.depth < far;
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
