// The fragment shader of every geom. One switch selects what it writes:
//   FOR_SHADED         colour, depth and object
//   FOR_UNLIT          depth and object
//   FOR_SAMPLES        the object at each sample
//   FOR_GLASS          premultiplied colour, for both blending orders
//   FOR_NEAREST_GLASS  depth and object, where alpha is above 0

layout(binding = TEXTURE_2D_UNIT) uniform sampler2D texture_2d;
layout(binding = CUBE_UNIT) uniform samplerCube cube_texture;
layout(binding = ENVIRONMENT_UNIT) uniform sampler2D environment;
uniform float depth_bias;  // Above 1, a fragment passes the depth test where it only ties.

#if defined(FOR_SAMPLES)
layout(location = 0) out float sample_object;
#elif defined(FOR_GLASS)
layout(location = 0) out vec4 near_on_top;
layout(location = 1) out vec4 far_on_top;
#else
layout(location = 0) out vec4 color;
layout(location = 1) out float depth;
layout(location = 2) out int object;
#endif

vec4 sample_texture(vec3 ray, Hit hit) {
    if (geom.mapping == UNTEXTURED) return vec4(1);
    mat2x3 steps = ray_differentials(ray, hit.depth, hit.normal);
    vec3 scale = geom.texture_scale;
    if (geom.mapping == CUBE) {
        vec3 at = on_unit_shape(hit.point);
        vec3 right = on_unit_shape(hit.point + steps[0]) - at;
        vec3 below = on_unit_shape(hit.point + steps[1]) - at;
        return textureGrad(cube_texture, at * scale, right * scale, below * scale);
    }
    // A projected texture is measured from the eye, which keeps it sharp far from the origin.
    bool is_projected = geom.mapping == PROJECTED;
    mat3x2 uv = is_projected ? mat3x2(ray.xy * hit.depth, steps[0].xy, steps[1].xy) : hit.uv;
    vec2 start = is_projected ? geom.eye_uv : vec2(0);
    return textureGrad(texture_2d, fract(start + uv[0] * scale.xy), uv[1] * scale.xy, uv[2] * scale.xy);
}

// The colour that `Reflection` adds, which also says how its octahedral map is laid out.
vec3 reflected_light(vec3 ray, vec3 normal_in_geom, vec3 texel) {
    vec3 normal = mat3(geom.T_camera_geom) * normal_in_geom;
    normal *= inversesqrt(dot(normal, normal) + 1e-30);
    ray = normalize(ray);
    vec3 direction = mat3(camera.T_world_camera) * reflect(ray, normal);
    direction /= dot(abs(direction), vec3(1));
    vec2 signs = mix(vec2(1), vec2(-1), lessThan(direction.xy, vec2(0)));
    vec2 uv = direction.z < 0 ? (1 - abs(direction.yx)) * signs : direction.xy;
    vec2 side = textureSize(environment, 0);
    vec3 seen = textureLod(environment, 0.5 + 0.5 * uv * (side - 1) / side, 0).rgb;
    vec3 fresnel = mix(geom.metal_rgb * texel, vec3(1), power(1 - min(abs(dot(ray, normal)), 1), 5));
    return geom.metal_weight * fresnel * seen;
}

vec4 shade(vec3 ray, Hit hit) {
#ifdef DRAWS_MESH
    vec3 lit = vertex_color;
    vec3 normal = vertex_normal;
#else
    vec3 lit = blinn_phong(ray * hit.depth, hit.normal);
    vec3 normal = hit.normal;
#endif
    vec4 texel = sample_texture(rotate_to_geom(ray), hit);
    vec4 color = vec4(lit, geom.rgba.a) * texel;
    if (geom.metal_weight > 0) color.rgb += reflected_light(ray, normal, texel.rgb);
    return clamp(color, 0, 1);
}

void main() {
#ifdef FOR_SAMPLES
    vec3 ray = ray_through(floor(gl_FragCoord.xy) + gl_SamplePosition);
#else
    vec3 ray = ray_through(gl_FragCoord.xy);
#endif
    Hit hit;
    if (!intersect(rotate_to_geom(ray), hit) || !(hit.depth >= camera.clip_m)) discard;
    gl_FragDepth = depth_bias * camera.clip_m / hit.depth;

#if defined(FOR_SAMPLES)
    sample_object = geom.object;
#elif defined(FOR_GLASS)
    vec4 layer = shade(ray, hit);
    near_on_top = far_on_top = vec4(layer.rgb * layer.a, layer.a);
#else
    color = vec4(0);
    depth = hit.depth;
    object = geom.object;
#endif

#if defined(FOR_SHADED)
    color = shade(ray, hit);
#ifdef DRAWS_PLANE
    if (geom.haze_m > 0) color.rgb = apply_haze(color.rgb, ray, hit.depth);
#endif
#elif defined(FOR_NEAREST_GLASS)
    if (shade(ray, hit).a == 0) discard;
#endif
}
