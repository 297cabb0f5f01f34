// The opaque layer, and the visibility buffer that antialiasing reads.

layout(local_size_x = TILE_SIDE, local_size_y = TILE_SIDE) in;

void main() {
    ivec2 pixel = select_pixel();
    if (!contains(view.region, pixel)) return;
    vec3 ray = ray_through(pixel);
    Hit hit = nearest_opaque(pixel, ray, false);
    int index = index_of(pixel);
    depths[index] = hit.depth;
    objects[index] = object_of(hit.instance);
    visibility[index] = ivec2(hit.instance, hit.face);
    ivec3 rgb = ivec3(0);
    vec4 texel = vec4(1);
    if (view.color != 0) rgb = to_bytes(shade(hit, ray, false, texel).rgb);
    STORE_RGB(rgb_words, index, rgb)
    if (view.has_texture_rgb != 0) texture_colors[index] = pack_bytes(ivec4(to_bytes(texel.rgb), 0));
}
