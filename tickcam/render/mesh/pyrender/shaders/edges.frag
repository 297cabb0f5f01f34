// Counts each sample that shows another object than its pixel's centre towards a neighbour that shows it.

layout(binding = FIRST_UNIT) uniform isampler2D centres;
layout(binding = SECOND_UNIT) uniform sampler2DMS samples;
uniform vec2 sample_places[SAMPLES];
uniform ivec4 rect;

layout(location = 0) out vec4 shares;

const ivec2 SIDES[4] = ivec2[](ivec2(-1, 0), ivec2(1, 0), ivec2(0, -1), ivec2(0, 1));

void main() {
    ivec2 pixel = ivec2(gl_FragCoord.xy);
    int own = texelFetch(centres, pixel, 0).r;
    ivec4 neighbours;
    for (int side = 0; side < 4; side++) {
        ivec2 beside = clamp(pixel + SIDES[side], rect.xy, rect.xy + rect.zw - 1);
        neighbours[side] = texelFetch(centres, beside, 0).r;
    }
    vec4 counts = vec4(0);
    for (int n = 0; n < SAMPLES; n++) {
        int seen = int(texelFetch(samples, pixel, n).r);
        vec4 vote = vec4(0);
        float nearest = -1;
        for (int side = 0; side < 4; side++) {
            float nearness = dot(sample_places[n] - 0.5, SIDES[side]);
            if (seen != own && seen == neighbours[side] && nearness > nearest) {
                nearest = nearness;
                vote = vec4(equal(ivec4(side), ivec4(0, 1, 2, 3)));
            }
        }
        counts += vote;
    }
    shares = counts * (256.0 / SAMPLES / 255);
}
