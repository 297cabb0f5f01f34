// Reads the meshes and height fields that resources.py packs, and intersects rays with them.

layout(binding = MESH_UNIT) uniform isamplerBuffer mesh_heap;

const int CELLS_PER_BLOCK = BLOCK_COLUMNS * BLOCK_ROWS;
const int ALL_CHILDREN = 255;
// Boxes grow by this share of the eye's distance, far more than rounding: only the triangle test decides.
const float BOX_MARGIN = 1e-6;

// Addresses in the heap.
struct Mesh {
    int nodes;
    int corners;
    int normals;
    int uvs;
    int grid_columns;  // These two are 0 for all but a height field.
    int grid_points;
};

vec4 mesh_floats(int address) {
    return intBitsToFloat(texelFetch(mesh_heap, address));
}

Mesh load_mesh(int address) {
    ivec4 header = texelFetch(mesh_heap, address);
    return Mesh(address + 1, address + header.x, address + header.y, address + header.z, header.w, header.y - header.x);
}

// A height field's triangle is twice the first vertex of its cell, plus 1 for the upper (see height_grid.py).
mat3 triangle_corners(Mesh mesh, int triangle) {
    ivec3 at = 3 * triangle + ivec3(0, 1, 2);
    if (mesh.grid_columns > 0) {
        int columns = mesh.grid_columns;
        at = (triangle >> 1) + ((triangle & 1) == 0 ? ivec3(0, 1, columns + 1) : ivec3(0, columns + 1, columns));
    }
    at += mesh.corners;
    return mat3(mesh_floats(at.x).xyz, mesh_floats(at.y).xyz, mesh_floats(at.z).xyz);
}

// Of any length.
vec3 face_normal(mat3 corners) {
    return cross(corners[1] - corners[0], corners[2] - corners[0]);
}

// A ray in a geom's frame. `across` and `below` span the plane that triangles are projected on, along it.
struct Ray {
    vec3 eye;
    vec3 direction;
    vec3 across;
    vec3 below;
    vec3 forward;
};

// `precise` gives a vertex the same bits in each of its triangles, so that no ray passes between two.
vec2 project_along(Ray ray, vec3 offset) {
    precise vec2 point = vec2(ray.across.x, ray.below.x) * offset.x;
    point = fma(vec2(ray.across.y, ray.below.y), offset.yy, point);
    point = fma(vec2(ray.across.z, ray.below.z), offset.zz, point);
    return point;
}

// Returns the depth at which a ray meets a triangle's front, or INFINITY.
float intersect_triangle(Ray ray, mat3 corners) {
    mat3 offsets = corners - mat3(ray.eye, ray.eye, ray.eye);
    vec2 a = project_along(ray, offsets[0]);
    vec2 b = project_along(ray, offsets[1]);
    vec2 c = project_along(ray, offsets[2]);
    precise vec3 areas = vec3(a.y, b.y, c.y) * vec3(b.x, c.x, a.x) - vec3(a.x, b.x, c.x) * vec3(b.y, c.y, a.y);
    if (min(min(areas.x, areas.y), areas.z) < 0) return INFINITY;
    vec3 normal = face_normal(corners);
    float approach = dot(ray.direction, normal);
    if (!(approach < 0)) return INFINITY;
    // A sliver's plane is uncertain, so the depth is held between those of the corners.
    vec3 limits = ray.forward * offsets;
    float nearest = min(min(limits.x, limits.y), limits.z);
    return clamp(dot(offsets[0], normal) / approach, nearest, max(max(limits.x, limits.y), limits.z));
}

// A ray, prepared for the slab test. The rows are those of a node, as in rays/bvh.py.
struct BoxRay {
    vec3 per_length;
    vec3 entry_offset;
    vec3 exit_offset;
    ivec3 entry_rows;
    ivec3 exit_rows;
};

BoxRay box_ray_of(Ray ray) {
    bvec3 is_negative = lessThan(ray.direction, vec3(0));
    vec3 per_length = mix(vec3(1), vec3(-1), is_negative) / max(abs(ray.direction), 1e-20);
    vec3 margin = BOX_MARGIN * dot(abs(ray.eye), vec3(1)) * abs(per_length);
    vec3 offset = -ray.eye * per_length;
    ivec3 flip = 3 * ivec3(is_negative);
    return BoxRay(per_length, offset - margin, offset + margin, ivec3(0, 1, 2) + flip, ivec3(3, 4, 5) - flip);
}

// Returns the depth at which a ray enters each of four boxes, or INFINITY.
vec4 enter_boxes(BoxRay ray, int address, float near, float far) {
    vec4 entering = vec4(near);
    vec4 leaving = vec4(far);
    for (int axis = 0; axis < 3; axis++) {
        vec4 entry_planes = mesh_floats(address + 2 * ray.entry_rows[axis]);
        vec4 exit_planes = mesh_floats(address + 2 * ray.exit_rows[axis]);
        entering = max(entering, entry_planes * ray.per_length[axis] + ray.entry_offset[axis]);
        leaving = min(leaving, exit_planes * ray.per_length[axis] + ray.exit_offset[axis]);
    }
    return mix(vec4(INFINITY), entering, lessThanEqual(entering, leaving));
}

// `children` has a bit for each child of the node that is left. This clears the bits of those that the ray
// misses, and returns the nearest of the others, or -1.
int nearest_child(BoxRay ray, int address, float near, float far, inout int children) {
    vec4 entering[2] = vec4[](enter_boxes(ray, address, near, far), enter_boxes(ray, address + 1, near, far));
    int nearest = -1;
    float nearest_depth = INFINITY;
    for (int slot = 0; slot < 8; slot++) {
        float depth = entering[slot >> 2][slot & 3];
        if (depth == INFINITY) children &= ~(1 << slot);
        if ((children >> slot & 1) != 0 && depth < nearest_depth) {
            nearest = slot;
            nearest_depth = depth;
        }
    }
    return nearest;
}

// A mesh's leaf is its first triangle times 8, plus their count less 1. A height field's is a block's first vertex.
void intersect_leaf(Mesh mesh, Ray ray, int leaf, float near, inout float far, inout int face) {
    bool is_grid = mesh.grid_columns > 0;
    int count = is_grid ? 2 * CELLS_PER_BLOCK : (leaf & 7) + 1;
    for (int n = 0; n < count; n++) {
        int in_grid = 2 * (leaf + n / (2 * BLOCK_COLUMNS) * mesh.grid_columns) + n % (2 * BLOCK_COLUMNS);
        int triangle = is_grid ? in_grid : (leaf >> 3) + n;
        float depth = intersect_triangle(ray, triangle_corners(mesh, triangle));
        if (depth >= near && depth < far) {
            far = depth;
            face = triangle;
        }
    }
}

// Returns the depth of the nearest front face from `near` to before `far`, or else `far`. The stack has one
// entry for each level of the BVH: a node, and its children that are left.
float intersect_mesh(Mesh mesh, Ray ray, float near, float far, out int face) {
    BoxRay box_ray = box_ray_of(ray);
    int stack[DEPTH_MAX];
    int height = 0;
    int entry = ALL_CHILDREN;
    face = 0;
    while (entry != 0) {
        int node = entry >> 8;
        int address = mesh.nodes + node * (NODE_WORDS / 4);
        int children = entry & ALL_CHILDREN;
        int slot = nearest_child(box_ray, address, near, far, children);
        entry = 0;
        if (slot >= 0) {
            children &= ~(1 << slot);
            if (children != 0) stack[height++] = node << 8 | children;
            int child = texelFetch(mesh_heap, address + 2 * CHILDREN_ROW + (slot >> 2))[slot & 3];
            if (child < 0) intersect_leaf(mesh, ray, ~child, near, far, face);
            else entry = child << 8 | ALL_CHILDREN;
        }
        if (entry == 0 && height > 0) entry = stack[--height];
    }
    return far;
}
