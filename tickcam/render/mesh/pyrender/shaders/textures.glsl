// Maps points to texture coordinates, and samples the mipmaps of cpu/textures.py with trilinear filtering.

layout(binding = TEXTURE_UNIT) uniform isamplerBuffer texture_heap;

// What a pixel covers of a texture.
struct Footprint {
    int face;
    vec2 uv;
    mat2 steps;  // The derivatives of `uv` along the image's x and y.
};

// A barycentric or texture coordinate is its gradient in xyz, and its value in w.
Footprint footprint_of(vec4 u, vec4 v, vec2 scale, mat2x3 steps) {
    mat2 uv_steps = transpose(mat2(u.xyz * steps * scale.x, v.xyz * steps * scale.y));
    return Footprint(0, fract(vec2(u.w, v.w) * scale), uv_steps);
}

// `steps` are the direction's derivatives along the image's x and y.
Footprint cube_footprint(vec3 direction, mat2x3 steps) {
    vec3 lengths = abs(direction);
    int axis = lengths.x >= max(lengths.y, lengths.z) ? 0 : lengths.y >= lengths.z ? 1 : 2;
    float side = direction[axis] < 0 ? -1.0 : 1.0;
    // The directions of the face's columns, of its rows, and of the face itself.
    mat3 axes = mat3(side, 0, 0, 0, -1, 0, 0, 0, side);
    if (axis == 0) axes = mat3(0, 0, -side, 0, -1, 0, side, 0, 0);
    if (axis == 1) axes = mat3(1, 0, 0, 0, 0, side, 0, side, 0);
    vec3 at = direction * axes;
    vec3 right = steps[0] * axes;
    vec3 below = steps[1] * axes;
    vec2 on_face = at.xy / at.z;
    mat2 uv_steps = mat2(right.xy - on_face * right.z, below.xy - on_face * below.z) * (0.5 / at.z);
    return Footprint(2 * axis + int(side < 0), 0.5 * on_face + 0.5, uv_steps);
}

// MuJoCo textures a unit shape, and scales that to the primitive.
void map_to_unit_shape(int shape, vec3 size, inout vec3 point, inout mat2x3 steps) {
    vec3 scale = 1 / size;
    float in_cap = shape == CAPSULE ? height_in_cap(size, point.z) : 0;
    point = vec3(point.xy, point.z - in_cap) * scale + vec3(0, 0, in_cap * scale.x);
    if (in_cap != 0) scale.z = scale.x;
    steps = mat2x3(steps[0] * scale, steps[1] * scale);
}

// The coordinate that runs from 0 to 1 across the unit shape along an axis.
vec4 linear_coordinate(vec3 point, vec3 axis) {
    return 0.5 * vec4(axis, 1 + dot(point, axis));
}

// Returns the coordinates u and v at a point of a primitive's unit shape.
mat2x4 primitive_uv(int shape, int face, vec3 point) {
    vec4 along_x = linear_coordinate(point, vec3(1, 0, 0));
    vec4 along_y = linear_coordinate(point, vec3(0, 1, 0));
    vec4 downward = linear_coordinate(point, vec3(0, 0, -1));
    if (shape == BOX) {
        vec4 against_y = linear_coordinate(point, vec3(0, -1, 0));
        return mat2x4(face == FACE_X ? along_y : along_x, face == FACE_Z ? against_y : downward);
    }
    if (shape == CYLINDER && face == FACE_Z) return mat2x4(along_x, along_y);
    float radius = sqrt(dot(point.xy, point.xy) + 1e-12);
    float turns = fract(atan(point.y, point.x == 0 ? 1e-20 : point.x) / (2 * PI));
    vec4 longitude = vec4(vec3(-point.y, point.x, 0) / (2 * PI * radius * radius), turns);
    float height = shape == CAPSULE ? point.z - clamp(point.z, -1, 1) : point.z;
    if (shape == CYLINDER || shape == CAPSULE && height == 0) return mat2x4(longitude, downward);
    vec4 from_pole = vec4(point.xy * height / radius, -radius, PI / 2 - atan(height, radius)) / PI;
    // A capsule's side and each of its caps have the whole texture.
    return mat2x4(longitude, shape == CAPSULE ? 2 * from_pole - vec4(0, 0, 0, height < 0) : from_pole);
}

int texture_word(int address, int index) {
    return texelFetch(texture_heap, address + (index >> 2))[index & 3];
}

vec4 texture_texel(int address, int index) {
    return unpackUnorm4x8(uint(texture_word(address, index)));
}

// The mipmap follows a header of its width, height, faces and last level.
vec4 sample_texture(int address, Footprint footprint) {
    ivec4 header = texelFetch(texture_heap, address);
    int mipmap = address + 1;
    int face = min(footprint.face, header.z - 1);
    vec2 right = footprint.steps[0] * header.xy;
    vec2 below = footprint.steps[1] * header.xy;
    float size_squared = max(dot(right, right), dot(below, below));
    float lod = size_squared > 1 ? min(0.5 * log2(size_squared), header.w) : 0;
    vec4 color = vec4(0);
    for (int coarser = 0; coarser < 2; coarser++) {
        int level = min(int(lod) + coarser, header.w);
        ivec2 size = max(header.xy >> level, 1);
        vec2 at = clamp(footprint.uv, 0, 1) * size + 0.5;
        ivec2 corner = ivec2(at);
        vec2 weights = at - corner;
        int upper = texture_word(mipmap, level) + (face * (size.y + 2) + corner.y) * (size.x + 2) + corner.x;
        int lower = upper + size.x + 2;
        vec4 upper_color = mix(texture_texel(mipmap, upper), texture_texel(mipmap, upper + 1), weights.x);
        vec4 lower_color = mix(texture_texel(mipmap, lower), texture_texel(mipmap, lower + 1), weights.x);
        color += mix(upper_color, lower_color, weights.y) * (coarser == 1 ? fract(lod) : 1 - fract(lod));
    }
    return color;
}
