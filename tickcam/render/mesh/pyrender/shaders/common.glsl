// The tables and planes that all shaders share. programs.py declares their structs and the constants.

layout(std430, binding = VIEWS) restrict readonly buffer Views { View views[]; };
layout(std430, binding = INSTANCES) restrict readonly buffer Instances { Instance instances[]; };
layout(std430, binding = GEOMS) restrict readonly buffer Geoms { Geom geoms[]; };

layout(std430, binding = RGB) restrict buffer Rgb { uint rgb_words[]; };
layout(std430, binding = DEPTH) restrict buffer Depth { float depths[]; };
layout(std430, binding = OBJECTS) restrict buffer Objects { int objects[]; };
// The visibility buffer: each pixel's instance and face.
layout(std430, binding = VISIBILITY) restrict buffer Visibility { ivec2 visibility[]; };

layout(location = FIRST_GROUP_LOCATION) uniform int first_group;  // Of this dispatch.

// Not a constant, since glslang refuses this function in the initializer of a global one.
#define INFINITY uintBitsToFloat(0x7f800000u)
const float PI = 3.14159265;
const int BACKGROUND = -1;  // In place of an instance.
const ivec2 SIDES[4] = ivec2[](ivec2(-1, 0), ivec2(1, 0), ivec2(0, -1), ivec2(0, 1));  // As in `Edges`.
const int FULL_COVERAGE = 256;

// Where a ray meets a geom.
struct Hit {
    float depth;
    int instance;
    int face;  // A mesh's triangle, or the axis along which a primitive's face lies.
};

// The view of this work group.
int view_index;
View view;

// Sets `view`, and returns this work group's number among that view's. `grid` is TILES or SAMPLE_GROUPS.
int select_view(int grid) {
    int group = first_group + int(gl_WorkGroupID.x);
    int end = int(views.length());
    view_index = 0;
    while (end - view_index > 1) {
        int middle = (view_index + end) / 2;
        if (views[middle].first_groups[grid] <= group) view_index = middle;
        else end = middle;
    }
    view = views[view_index];
    return group - view.first_groups[grid];
}

// A region is left, top, right and bottom, in pixels of the whole image. The last two are exclusive.
bool contains(ivec4 region, ivec2 pixel) {
    return all(greaterThanEqual(pixel, region.xy)) && all(lessThan(pixel, region.zw));
}

// Sets `view`, and returns this invocation's pixel of a tile. It may lie outside the view's region.
ivec2 select_pixel() {
    int tile = select_view(TILES);
    int across = max((view.region.z - view.region.x + TILE_SIDE - 1) / TILE_SIDE, 1);
    return view.region.xy + TILE_SIDE * ivec2(tile % across, tile / across) + ivec2(gl_LocalInvocationID.xy);
}

int index_of(ivec2 pixel) {
    ivec2 offset = pixel - view.region.xy;
    return view.first_pixel + offset.y * (view.region.z - view.region.x) + offset.x;
}

// In the camera's frame, with z = 1, so that distance along it is depth.
vec3 ray_through(vec2 pixel) {
    return vec3((pixel - view.center) / view.focal, 1);
}

mat3 R_geom_camera_of(int instance) {
    return mat3(instances[instance].right, instances[instance].down, instances[instance].forward);
}

int object_of(int instance) {
    return instance == BACKGROUND ? NOTHING : geoms[instances[instance].geom].object;
}

bool is_detailed(int instance) {
    return instance != BACKGROUND && geoms[instances[instance].geom].is_detailed != 0;
}

ivec3 to_bytes(vec3 color) {
    return ivec3(clamp(color, 0, 1) * 255 + 0.5);
}

uint pack_bytes(ivec4 bytes) {
    return uint(bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24);
}

ivec4 unpack_bytes(uint word) {
    return ivec4(uvec4(word) >> uvec4(0, 8, 16, 24) & 255u);
}

// A pixel's three bytes share their words with other pixels, so they are stored atomically.
#define STORE_RGB(words, index, rgb) { \
    uint bits = pack_bytes(ivec4(rgb, 0)); \
    int word = 3 * index >> 2; \
    int shift = 8 * (3 * index & 3); \
    atomicAnd(words[word], ~(0xFFFFFFu << shift)); \
    atomicOr(words[word], bits << shift); \
    if (shift > 8) { \
        atomicAnd(words[word + 1], ~(0xFFFFFFu >> 32 - shift)); \
        atomicOr(words[word + 1], bits >> 32 - shift); \
    } \
}

ivec3 load_rgb(int index) {
    int word = 3 * index >> 2;
    int shift = 8 * (3 * index & 3);
    uint bits = rgb_words[word] >> shift;
    if (shift > 8) bits |= rgb_words[word + 1] << 32 - shift;
    return unpack_bytes(bits).rgb;
}
