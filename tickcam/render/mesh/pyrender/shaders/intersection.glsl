// Casts a camera's ray at one instance.

// Returns whether the ray meets an instance, drawn with this mesh or else as a primitive, from `near` to before `far`.
bool intersect_as(int instance, int mesh, vec3 ray, float near, float far, out Hit hit) {
    mat3 R_geom_camera = R_geom_camera_of(instance);
    vec3 eye = instances[instance].eye;
    vec3 direction = R_geom_camera * ray;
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
