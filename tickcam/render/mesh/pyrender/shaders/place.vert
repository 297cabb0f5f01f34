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

layout(binding = GRID_UNIT) uniform samplerBuffer grid;

vec3 grid_vertex(int index) {
    ivec3 at = index + ivec3(0, 1, 2) * geom.grid_points;
    return vec3(texelFetch(grid, at.x).r, texelFetch(grid, at.y).r, texelFetch(grid, at.z).r);
}

// A height field has no attributes: each six vertices are the two triangles of a cell (see height_grid.py).
void pull_corner(out vec3 point, out vec3 face_normal) {
    int columns = geom.grid_columns, cell = gl_VertexID / 6, corner = gl_VertexID % 3;
    int first = cell + cell / (columns - 1);
    bool is_lower = gl_VertexID % 6 < 3;
    vec3 a = grid_vertex(first);
    vec3 b = grid_vertex(first + (is_lower ? 1 : columns + 1));
    vec3 c = grid_vertex(first + (is_lower ? columns + 1 : columns));
    point = corner == 0 ? a : corner == 1 ? b : c;
    face_normal = cross(b - a, c - a);
}
#endif

// Nothing is too far. Fragments are cut at the clipping depth exactly, so here half of it will do.
vec4 project(vec3 point) {
    vec3 seen = (geom.T_camera_geom * vec4(point, 1)).xyz;
    vec2 pixel = camera.focal * seen.xy + camera.centre * seen.z;
    return vec4(2 * pixel / camera.size - seen.z, 0.5 * seen.z - 0.75 * camera.clip_m, seen.z);
}

void main() {
#if defined(DRAWS_MESH)
    vec3 point = position, lit_normal = normal;
    if (geom.grid_columns > 0) pull_corner(point, lit_normal);
    corner_point = point;
    corner_color = lit_color((geom.T_camera_geom * vec4(point, 1)).xyz, lit_normal);
    corner_uv = uv;
    gl_Position = project(point);
#elif defined(DRAWS_SOLID)
    // A tenth of a pixel to spare, so that the box's rounded corners cut nothing off the solid.
    float margin = 0.1 * (length(geom.eye) + length(geom.half_extents)) / min(camera.focal.x, camera.focal.y);
    gl_Position = project(position * (geom.half_extents + margin));
#else
    gl_Position = vec4(position, 1);
#endif
}
