// Places a mesh, the box around a solid, or a triangle that covers the screen.

layout(location = 0) in vec3 position;

#ifdef DRAWS_MESH
layout(location = 1) in vec3 normal;
layout(location = 2) in vec2 uv;
#ifdef FOR_SAMPLES
sample
#endif
out vec3 corner_point;
out vec3 corner_color;  // As in MuJoCo, a mesh is lit at its corners.
out vec2 corner_uv;
#endif

// Nothing is too far. Fragments are cut at the clipping depth exactly, so here half of it will do.
vec4 project(vec3 point) {
    vec3 seen = (geom.T_camera_geom * vec4(point, 1)).xyz;
    vec2 pixel = camera.focal * seen.xy + camera.centre * seen.z;
    return vec4(2 * pixel / camera.size - seen.z, 0.5 * seen.z - 0.75 * camera.clip_m, seen.z);
}

void main() {
#if defined(DRAWS_MESH)
    corner_point = position;
    corner_color = lit_color((geom.T_camera_geom * vec4(position, 1)).xyz, normal);
    corner_uv = uv;
    gl_Position = project(position);
#elif defined(DRAWS_SOLID)
    // A tenth of a pixel to spare, so that the box's rounded corners cut nothing off the solid.
    float margin = 0.1 * (length(geom.eye) + length(geom.half_extents)) / min(camera.focal.x, camera.focal.y);
    gl_Position = project(position * (geom.half_extents + margin));
#else
    gl_Position = vec4(position, 1);
#endif
}
