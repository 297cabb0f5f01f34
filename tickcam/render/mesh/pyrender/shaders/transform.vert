// The vertex shader of every pass: for a mesh, a primitive's bounding box, or a full-screen triangle.

layout(location = 0) in vec3 position;

#ifdef DRAWS_MESH
layout(location = 1) in vec3 normal;
layout(location = 2) in vec2 uv;
#ifdef FOR_SAMPLES
sample
#endif
out vec3 surface_point;
out vec3 vertex_color;  // Gouraud shading, as in MuJoCo.
out vec3 vertex_normal;
out vec2 vertex_uv;

layout(binding = GRID_UNIT) uniform samplerBuffer grid;

vec3 grid_vertex(int index) {
    ivec3 at = index + ivec3(0, 1, 2) * geom.grid_points;
    return vec3(texelFetch(grid, at.x).r, texelFetch(grid, at.y).r, texelFetch(grid, at.z).r);
}

// Vertex pulling for a height field: each six vertices are the two triangles of a cell (see height_grid.py).
void pull_vertex(out vec3 point, out vec3 face_normal) {
    int columns = geom.grid_columns;
    int cell = gl_VertexID / 6;
    int corner = gl_VertexID % 3;
    int first = cell + cell / (columns - 1);
    bool is_lower = gl_VertexID % 6 < 3;
    vec3 a = grid_vertex(first);
    vec3 b = grid_vertex(first + (is_lower ? 1 : columns + 1));
    vec3 c = grid_vertex(first + (is_lower ? columns + 1 : columns));
    point = corner == 0 ? a : corner == 1 ? b : c;
    face_normal = cross(b - a, c - a);
}
#endif

// There is no far plane. The fragment shader clips at exactly clip_m, so this near plane is at half of it.
vec4 project(vec3 point) {
    vec3 in_camera = (geom.T_camera_geom * vec4(point, 1)).xyz;
    vec2 pixel = camera.focal * in_camera.xy + camera.center * in_camera.z;
    return vec4(2 * pixel / camera.size - in_camera.z, 0.5 * in_camera.z - 0.75 * camera.clip_m, in_camera.z);
}

void main() {
#if defined(DRAWS_MESH)
    vec3 point = position;
    vec3 lit_normal = normal;
    if (geom.grid_columns > 0) pull_vertex(point, lit_normal);
    surface_point = point;
    vertex_color = blinn_phong((geom.T_camera_geom * vec4(point, 1)).xyz, lit_normal);
    vertex_normal = lit_normal;
    vertex_uv = uv;
    gl_Position = project(point);
#elif defined(DRAWS_PRIMITIVE)
    // A margin of a tenth of a pixel, so that rounding the box's corners cuts nothing off the primitive.
    float margin = 0.1 * (length(geom.eye) + length(geom.half_extents)) / min(camera.focal.x, camera.focal.y);
    gl_Position = project(position * (geom.half_extents + margin));
#else
    gl_Position = vec4(position, 1);
#endif
}
