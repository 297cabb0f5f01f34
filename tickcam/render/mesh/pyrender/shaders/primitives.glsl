// Intersects a ray with a primitive analytically, in its frame. Back faces are culled, as in MuJoCo.

const int FACE_X = 0;  // Also all of a round side.
const int FACE_Y = 1;
const int FACE_Z = 2;
const vec2 MISS = vec2(1e30, -1e30);

// A span is the depths at which a ray enters and leaves.
vec2 slab_span(float half_length, float eye, float ray) {
    vec2 ends = (vec2(-half_length, half_length) - eye) / (ray == 0 ? 1e-30 : ray);
    return vec2(min(ends.x, ends.y), max(ends.x, ends.y));
}

// Solved from the ray's closest point to the centre, which keeps a small, far sphere precise.
vec2 sphere_span(float radius, vec3 eye, vec3 ray) {
    float speed_squared = dot(ray, ray) + 1e-30;
    float middle = -dot(ray, eye) / speed_squared;
    vec3 nearest = eye + middle * ray;
    float discriminant = radius * radius - dot(nearest, nearest);
    return discriminant < 0 ? MISS : middle + vec2(-1, 1) * sqrt(discriminant / speed_squared);
}

vec2 overlap(vec2 a, vec2 b) {
    return vec2(max(a.x, b.x), min(a.y, b.y));
}

vec2 primitive_span(int shape, vec3 size, vec3 eye, vec3 ray, out int face) {
    face = FACE_X;
    if (shape == PLANE) {
        float depth = -eye.z / ray.z;
        return ray.z != 0 && all(lessThanEqual(abs(eye.xy + depth * ray.xy), size.xy)) ? vec2(depth) : MISS;
    }
    if (shape == SPHERE || shape == ELLIPSOID) return sphere_span(1, eye / size, ray / size);
    vec2 ends = slab_span(size.z, eye.z, ray.z);
    if (shape == BOX) {
        vec2 x = slab_span(size.x, eye.x, ray.x);
        vec2 y = slab_span(size.y, eye.y, ray.y);
        face = ends.x >= max(x.x, y.x) ? FACE_Z : y.x >= x.x ? FACE_Y : FACE_X;
        return overlap(overlap(x, y), ends);
    }
    vec2 tube = sphere_span(size.x, vec3(eye.xy, 0), vec3(ray.xy, 0));
    if (shape == CYLINDER) {
        if (ends.x >= tube.x) face = FACE_Z;
        return overlap(tube, ends);
    }
    // A ray that enters the infinite cylinder beyond an end can enter the capsule only by that end's cap.
    float z = eye.z + tube.x * ray.z;
    return abs(z) <= size.z ? tube : sphere_span(size.x, eye - vec3(0, 0, sign(z) * size.z), ray);
}

// Returns the depth at which a ray enters, or INFINITY.
float intersect_primitive(int shape, vec3 size, vec3 eye, vec3 ray, out int face) {
    vec2 span = primitive_span(shape, size, eye, ray, face);
    return span.x <= span.y ? span.x : INFINITY;
}

// The signed height of a point over the nearer end of a capsule's axis; 0 between the ends.
float height_in_cap(vec3 size, float z) {
    return z - clamp(z, -size.z, size.z);
}

// Outward, and of any length.
vec3 primitive_normal(int shape, vec3 size, int face, vec3 point) {
    if (shape == PLANE) return vec3(0, 0, 1);
    if (shape == BOX) return sign(point) * vec3(equal(ivec3(face), ivec3(FACE_X, FACE_Y, FACE_Z)));
    if (shape == CYLINDER) return face == FACE_X ? vec3(point.xy, 0) : vec3(0, 0, point.z);
    if (shape == CAPSULE) return vec3(point.xy, height_in_cap(size, point.z));
    return point / size * (size.x / size);
}
