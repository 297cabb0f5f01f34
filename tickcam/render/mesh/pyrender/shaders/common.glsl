// Uniform blocks and helpers for every shader. programs.py defines the same blocks for NumPy.

layout(std140, row_major, binding = CAMERA_BINDING) uniform Camera {
    mat4 T_sky_camera;
    mat4 T_world_camera;
    vec2 focal;  vec2 center;
    vec2 size;   float clip_m;  int light_count;
    vec4 lights[6 * LIGHTS_MAX];  // Not structs: PyOpenGL would take seconds to list each field of each.
} camera;

layout(std140, row_major, binding = GEOM_BINDING) uniform Geom {
    mat4 T_camera_geom;
    vec4 rgba;
    vec3 eye;            int shape;
    vec3 size;           int object;
    vec3 half_extents;   float correction_max_m;
    vec3 texture_scale;  int mapping;
    vec3 haze_rgb;       float haze_m;
    vec2 eye_uv;         float haze_share;  float emission;
    float specular;      float specular_exponent;  int grid_columns;  int grid_points;
    mat4 ambient;
    vec3 metal_rgb;      float metal_weight;
} geom;

// Where a ray meets a geom, in the geom's frame.
struct Hit {
    float depth;
    vec3 point;
    vec3 normal;       // Of the face, and of any length.
    mat3x2 uv;         // Texture coordinates, and their derivatives along the image's x and y.
};

const float INFINITY = uintBitsToFloat(0x7f800000u);
const int NOTHING = -1;

// In the camera's frame, with z = 1, so that distance along it is depth.
vec3 ray_through(vec2 pixel) {
    return vec3((pixel - camera.center) / camera.focal, 1);
}

vec3 rotate_to_geom(vec3 direction) {
    return direction * mat3(geom.T_camera_geom);
}

// How far a hit point moves over its surface from one pixel to the next on the right, and below.
mat2x3 ray_differentials(vec3 ray, float depth, vec3 normal) {
    vec3 right = rotate_to_geom(vec3(depth / camera.focal.x, 0, 0));
    vec3 below = rotate_to_geom(vec3(0, depth / camera.focal.y, 0));
    vec3 per_height = ray / dot(ray, normal);
    return mat2x3(right - per_height * dot(right, normal), below - per_height * dot(below, normal));
}
