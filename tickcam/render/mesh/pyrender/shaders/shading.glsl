// MuJoCo's lights, skybox and haze, in the camera's frame.

layout(binding = SKY_UNIT) uniform samplerCube sky;

#ifdef FOR_PANES
const bool IS_GLASS = true;
#else
const bool IS_GLASS = false;
#endif

struct Light {
    vec3 pos;        bool is_local;
    vec3 direction;  bool is_spot;
    vec3 ambient;    float cutoff_cosine;
    vec3 diffuse;    float exponent;
    vec3 specular;   bool is_head;
    vec3 attenuation;  bool has_own_pass;
};

Light light_number(int n) {
    vec4 rows[6];
    for (int row = 0; row < 6; row++) rows[row] = camera.lights[6 * n + row];
    return Light(
        rows[0].xyz, rows[0].w != 0, rows[1].xyz, rows[1].w != 0, rows[2].rgb, rows[2].w,
        rows[3].rgb, rows[3].w, rows[4].rgb, rows[4].w != 0, rows[5].xyz, rows[5].w != 0
    );
}

// Unlike pow, this is defined at 0.
float power(float base, float exponent) {
    return pow(max(base, 1e-30), exponent);
}

// OpenGL's fixed Blinn-Phong model. The passes (see lights.py) may add up to more than 1.
vec3 lit_color(vec3 point, vec3 normal_in_geom) {
    vec3 normal = mat3(geom.T_camera_geom) * normal_in_geom;
    normal *= inversesqrt(dot(normal, normal) + 1e-30);
    vec3 shared_pass = geom.rgba.rgb * (geom.emission + max((geom.ambient * vec4(normal, 1)).rgb, 0));
    vec3 own_passes = vec3(0);
    vec4 factors = transpose(geom.ambient)[3];
    for (int n = 0; n < camera.light_count; n++) {
        Light light = light_number(n);
        vec3 towards = -light.direction;
        float strength = 1;
        if (light.is_local) {
            vec3 offset = light.pos - point;
            float range = length(offset) + 1e-15, on_axis = dot(offset, towards) / range;
            towards = offset / range;
            strength /= dot(light.attenuation, vec3(1, range, range * range));
            float beam = on_axis >= light.cutoff_cosine ? power(on_axis, light.exponent) : 0;
            if (light.is_spot) strength *= beam;
        }
        float cosine = dot(normal, towards);
        vec3 tint = light.is_head ? factors.rgb : vec3(1);
        vec3 color = geom.rgba.rgb * (factors.a * light.ambient + max(cosine, 0) * tint * light.diffuse);
        float gloss = power(dot(normal, normalize(towards - normalize(point))), geom.specular_exponent);
        if (cosine > 0) color += geom.specular * gloss * tint * light.specular;
        if (light.has_own_pass && !IS_GLASS) own_passes += clamp(strength * color, 0, 1);
        else shared_pass += strength * color;
    }
    return own_passes + clamp(shared_pass, 0, 1);
}

vec3 sky_color(vec3 ray) {
    mat3 turn = mat3(camera.T_sky_camera);
    return textureGrad(sky, turn * ray, turn[0] / camera.focal.x, turn[1] / camera.focal.y).rgb;
}

// The haze is a bowl that rises from the plane to the skybox at eye level. It is clear at its foot and its
// rim, and solid where it hides the line along which the plane meets the skybox.
vec3 behind_haze(vec3 color, vec3 ray, float depth) {
    float reach = depth * length(in_geom(ray).xy) / geom.haze_m, share = geom.haze_share;
    float height = 1 - 1 / (reach + share);
    float thickness = clamp(min(height / share, 1 - height) * (1 + share), 0, 1);
    return mix(reach > 1 ? sky_color(ray) : color, geom.haze_rgb, thickness);
}
