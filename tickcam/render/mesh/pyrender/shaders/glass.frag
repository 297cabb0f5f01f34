// Merges the two sums of the panes. The first's alpha is the share of light that passes every pane once.

layout(binding = FIRST_UNIT) uniform sampler2D near_on_top;
layout(binding = SECOND_UNIT) uniform sampler2D far_on_top;

layout(location = 0) out vec4 color;
layout(location = 1) out float alpha;

void main() {
    vec4 near = texelFetch(near_on_top, ivec2(gl_FragCoord.xy), 0);
    vec4 far = texelFetch(far_on_top, ivec2(gl_FragCoord.xy), 0);
    alpha = 1 - near.a * near.a;
    color = vec4((near.rgb + near.a * far.rgb) / max(alpha, 1e-30), 1);
}
