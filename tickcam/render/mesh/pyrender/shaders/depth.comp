// The depth of the opaque geoms, and nothing else.

layout(local_size_x = TILE_SIDE, local_size_y = TILE_SIDE) in;

void main() {
    ivec2 pixel = select_pixel();
    if (!contains(view.region, pixel)) return;
    depths[index_of(pixel)] = nearest_opaque(pixel, ray_through(pixel), false).depth;
}
