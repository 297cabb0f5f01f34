// Turns multisampled objects into the shares of `Edges`. A sample whose object differs from that at its
// pixel's centre counts towards the neighbour that shows it, or the closest of several.

layout(binding = FIRST_INPUT_UNIT) uniform isampler2D center_objects;
layout(binding = SECOND_INPUT_UNIT) uniform sampler2DMS samples;
uniform vec2 sample_positions[SAMPLES];
uniform ivec4 rect;

layout(location = 0) out vec4 shares;

const ivec2 SIDES[4] = ivec2[](ivec2(-1, 0), ivec2(1, 0), ivec2(0, -1), ivec2(0, 1));

void main() {
    ivec2 pixel = ivec2(gl_FragCoord.xy);
    int own = texelFetch(center_objects, pixel, 0).r;
    ivec4 neighbors;
    for (int side = 0; side < 4; side++) {
        ivec2 neighbor = clamp(pixel + SIDES[side], rect.xy, rect.xy + rect.zw - 1);
        neighbors[side] = texelFetch(center_objects, neighbor, 0).r;
    }
    vec4 counts = vec4(0);
    for (int n = 0; n < SAMPLES; n++) {
        int seen = int(texelFetch(samples, pixel, n).r);
        vec4 vote = vec4(0);
        float best = -1;
        for (int side = 0; side < 4; side++) {
            float alignment = dot(sample_positions[n] - 0.5, SIDES[side]);
            if (seen != own && seen == neighbors[side] && alignment > best) {
                best = alignment;
                vote = vec4(equal(ivec4(side), ivec4(0, 1, 2, 3)));
            }
        }
        counts += vote;
    }
    shares = counts * (256.0 / SAMPLES / 255);
}
