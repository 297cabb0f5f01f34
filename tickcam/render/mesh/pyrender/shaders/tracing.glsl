// Traces a pixel's surface towards a neighbouring pixel, to find how far it extends, as cpu/tracing.py does.

const int RAYS_PER_ROUND = 8;

// The line from a pixel's centre to its neighbour's, and what the pixel shows.
struct Segment {
    vec2 start;
    vec2 offset;
    Hit hit;
    int neighbor_face;  // NO_FACE if the neighbour shows another geom.
};

// How far a surface extends along a segment.
struct Trace {
    float extent;  // From 0 to 1. If CONNECTED, it is the mean position of the creases instead.
    float inverse_depth;  // At that extent.
    int outcome;
};

// Each cell has a lower and an upper triangle. A lower one borders only upper ones, and the reverse.
int grid_neighbor(Mesh mesh, int triangle, vec3 normal, int side) {
    int columns = mesh.grid_columns;
    int cell = (triangle >> 1) + ((triangle & 1) == 0 ? ivec3(-columns, 1, 0) : ivec3(0, columns, -1))[side];
    if (cell < 0 || cell >= mesh.grid_points - columns || cell % columns == columns - 1) return NO_NEIGHBOR;
    int other = 2 * cell + 1 - (triangle & 1);
    vec3 beside = face_normal(triangle_corners(mesh, other));
    return dot(normal, beside) > SMOOTH_COSINE * length(normal) * length(beside) ? other : other + CREASE;
}

// Returns the adjacency entry of a triangle's side.
int neighbor_across(Mesh mesh, int triangle, mat3 corners, int side) {
    if (mesh.grid_columns > 0) return grid_neighbor(mesh, triangle, face_normal(corners), side);
    return texelFetch(mesh_heap, mesh.corners + 3 * triangle + side).w;
}

// The columns give a point's homogeneous coordinates: along the segment, across it, and its depth.
mat3 segment_axes(Segment segment) {
    mat3 R_geom_camera = R_geom_camera_of(segment.hit.instance);
    vec3 forward = R_geom_camera[2];
    vec3 right = R_geom_camera[0] * view.focal.x + forward * (view.center.x - segment.start.x);
    vec3 down = R_geom_camera[1] * view.focal.y + forward * (view.center.y - segment.start.y);
    vec2 offset = segment.offset;
    vec3 ahead = (right * offset.x + down * offset.y) / dot(offset, offset);
    return mat3(ahead, down * offset.x - right * offset.y, forward);
}

// Walks from triangle to adjacent triangle, until the segment ends or the surface turns away.
Trace trace_mesh(Segment segment, Mesh mesh) {
    mat3 axes = segment_axes(segment);
    vec3 eye = instances[segment.hit.instance].eye;
    Trace trace = Trace(0, 1 / segment.hit.depth, SMOOTH);
    int triangle = segment.hit.face;
    vec3 entering = vec3(0, 0, segment.hit.depth);
    float creases = 0;
    float crease_total = 0;
    for (int walked = 0; walked < WALK_TRIANGLES_MAX; walked++) {
        mat3 corners = triangle_corners(mesh, triangle);
        vec3 a = (corners[0] - eye) * axes;
        vec3 b = (corners[1] - eye) * axes;
        vec3 c = (corners[2] - eye) * axes;
        int side = a.y > 0 && b.y <= 0 ? 0 : b.y > 0 && c.y <= 0 ? 1 : 2;
        vec3 start = side == 0 ? a : side == 1 ? b : c;
        vec3 end = side == 0 ? b : side == 1 ? c : a;
        if (!(start.y > 0 && end.y <= 0)) {
            if (walked == 0) trace.extent = MIDPOINT;  // The line only grazes the pixel's own triangle.
            break;
        }
        vec3 leaving = start + (end - start) * (start.y / (start.y - end.y));
        float before = entering.z - entering.x;
        float after = leaving.x - leaving.z;
        bool ends_inside = after >= 0;
        float reach = ends_inside ? 1 : leaving.x / leaving.z;
        if (ends_inside || reach > trace.extent) {
            float at_end = (before + after) / (entering.z * after + leaving.z * before);
            trace = Trace(reach, ends_inside ? at_end : 1 / leaving.z, creases > 0 ? CREASED : trace.outcome);
        }
        if (ends_inside || !(leaving.z > 0 && reach > trace.extent - BACKTRACK_PX)) break;
        int neighbor = neighbor_across(mesh, triangle, corners, side);
        if (neighbor == NO_NEIGHBOR) break;
        if ((neighbor & CREASE) != 0) {
            creases += 1;
            crease_total += trace.extent;
        }
        triangle = neighbor & ~CREASE;
        if (triangle == segment.neighbor_face) {
            trace.outcome = CONNECTED;
            trace.extent = creases > 0 ? crease_total / creases : MIDPOINT;
            break;
        }
        entering = leaving;
    }
    return trace;
}

// Casts rays along the segment, and then more between the last that hit and the first that missed.
Trace trace_primitive(Segment segment) {
    int instance = segment.hit.instance;
    int shape = geoms[instances[instance].geom].shape;
    vec3 size = geoms[instances[instance].geom].size;
    vec3 eye = instances[instance].eye;
    mat3 R_geom_camera = R_geom_camera_of(instance);
    float start = 1 / segment.hit.depth;
    Trace trace = Trace(0, start, SMOOTH);
    float spacing = 1.0 / RAYS_PER_ROUND;
    for (int rounds = 0; rounds < 2 && trace.extent < 1;) {
        float position = trace.extent + spacing;
        vec3 ray = vec3((segment.start - view.center + position * segment.offset) / view.focal, 1);
        int face;
        float depth = intersect_primitive(shape, size, eye, R_geom_camera * ray, face);
        bool is_own_face = face == segment.hit.face;
        if (depth >= view.clip_m && depth < INFINITY && (is_own_face || segment.neighbor_face == NO_FACE)) {
            trace = Trace(position, 1 / depth, is_own_face ? SMOOTH : CREASED);
        } else if (++rounds == 1) {
            spacing /= RAYS_PER_ROUND;
        }
    }
    if (trace.extent >= 1) return trace;
    float extent = trace.extent + spacing / 2;
    return Trace(extent, start + (trace.inverse_depth - start) / max(trace.extent, spacing) * extent, trace.outcome);
}

Trace trace_surface(Segment segment) {
    if (segment.hit.instance == BACKGROUND) return Trace(1, 0, SMOOTH);
    int mesh = instances[segment.hit.instance].mesh;
    return mesh == NO_ADDRESS ? trace_primitive(segment) : trace_mesh(segment, load_mesh(mesh));
}
