// Combines the two blending orders of the glass. The first's alpha is the transmittance of all its layers.

layout(binding = FIRST_INPUT_UNIT) uniform sampler2D near_on_top;
layout(binding = SECOND_INPUT_UNIT) uniform sampler2D far_on_top;

layout(location = 0) out vec4 color;
layout(location = 1) out float alpha;

void main() {
    vec4 near = texelFetch(near_on_top, ivec2(gl_FragCoord.xy), 0);
    vec4 far = texelFetch(far_on_top, ivec2(gl_FragCoord.xy), 0);
    alpha = 1 - near.a * near.a;
    color = vec4((near.rgb + near.a * far.rgb) / max(alpha, 1e-30), 1);
}
