layout(location = 0) out vec4 color;
layout(location = 1) out float depth;
layout(location = 2) out int object;

void main() {
    color = vec4(sky_color(ray_through(gl_FragCoord.xy)), 1);
    depth = INFINITY;
    object = NOTHING;
}
