// The planes of `Edges`, with four bytes to a word.

layout(std430, binding = SHARES) restrict writeonly buffer Shares { uint shares[]; };
layout(std430, binding = FRAGMENTS) restrict writeonly buffer Fragments { uint fragments[]; };
layout(std430, binding = FRAGMENT_DEPTHS) restrict writeonly buffer FragmentDepths { float fragment_depths[]; };

void store_edges(int index, ivec4 side_shares, ivec4 fragment, float fragment_depth) {
    shares[index] = pack_bytes(side_shares);
    fragments[index] = pack_bytes(fragment);
    fragment_depths[index] = fragment_depth;
}
