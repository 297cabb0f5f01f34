// MuJoCo's lights, skybox and haze, in the camera's frame.

layout(binding = SKY_UNIT) uniform samplerCube sky;

#ifdef FOR_GLASS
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

Light load_light(int n) {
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

// The lighting of fixed-function OpenGL. The result may exceed 1: see has_own_pass in appearance.py.
vec3 blinn_phong(vec3 point, vec3 normal_in_geom) {
    vec3 normal = mat3(geom.T_camera_geom) * normal_in_geom;
    normal *= inversesqrt(dot(normal, normal) + 1e-30);
    vec3 shared_pass = geom.rgba.rgb * (geom.emission + max((geom.ambient * vec4(normal, 1)).rgb, 0));
    vec3 own_passes = vec3(0);
    vec4 factors = transpose(geom.ambient)[3];
    for (int n = 0; n < camera.light_count; n++) {
        Light light = load_light(n);
        vec3 to_light = -light.direction;
        float strength = 1;
        if (light.is_local) {
            vec3 offset = light.pos - point;
            float range = length(offset) + 1e-15;
            float on_axis = dot(offset, to_light) / range;
            to_light = offset / range;
            strength /= dot(light.attenuation, vec3(1, range, range * range));
            float beam = on_axis >= light.cutoff_cosine ? power(on_axis, light.exponent) : 0;
            if (light.is_spot) strength *= beam;
        }
        float cosine = dot(normal, to_light);
        vec3 tint = light.is_head ? factors.rgb : vec3(1);
        vec3 color = geom.rgba.rgb * (factors.a * light.ambient + max(cosine, 0) * tint * light.diffuse);
        float highlight = power(dot(normal, normalize(to_light - normalize(point))), geom.specular_exponent);
        if (cosine > 0) color += geom.specular * highlight * tint * light.specular;
        if (light.has_own_pass && !IS_GLASS) own_passes += clamp(strength * color, 0, 1);
        else shared_pass += strength * color;
    }
    return own_passes + clamp(shared_pass, 0, 1);
}

vec3 sky_color(vec3 ray) {
    mat3 R_sky_camera = mat3(camera.T_sky_camera);
    vec3 step_x = R_sky_camera[0] / camera.focal.x, step_y = R_sky_camera[1] / camera.focal.y;
    return textureGrad(sky, R_sky_camera * ray, step_x, step_y).rgb;
}

// The haze is a truncated cone that rises from the plane to the skybox at eye level. It is clear at its foot
// and its rim, and opaque where it hides the line along which the plane meets the skybox.
vec3 apply_haze(vec3 color, vec3 ray, float depth) {
    float distance_ratio = depth * length(rotate_to_geom(ray).xy) / geom.haze_m;
    float share = geom.haze_share;
    float height = 1 - 1 / (distance_ratio + share);
    float opacity = clamp(min(height / share, 1 - height) * (1 + share), 0, 1);
    return mix(distance_ratio > 1 ? sky_color(ray) : color, geom.haze_rgb, opacity);
}
