// Intersects a pixel's ray with a primitive analytically. Back faces are culled, as in MuJoCo.

const float PI = 3.14159265;
const vec2 MISS = vec2(1e30, -1e30);

// A span is the depths at which a ray enters and leaves.
vec2 slab(float half_length, float eye, float ray) {
    vec2 ends = (vec2(-half_length, half_length) - eye) / (ray == 0 ? 1e-30 : ray);
    return vec2(min(ends.x, ends.y), max(ends.x, ends.y));
}

// Solved from the ray's closest point to the centre, which keeps a small, far sphere precise.
vec2 sphere(float radius, vec3 eye, vec3 ray) {
    float speed_squared = dot(ray, ray) + 1e-30;
    float middle = -dot(ray, eye) / speed_squared;
    vec3 nearest = eye + middle * ray;
    float discriminant = radius * radius - dot(nearest, nearest);
    return discriminant < 0 ? MISS : middle + vec2(-1, 1) * sqrt(discriminant / speed_squared);
}

vec2 overlap(vec2 a, vec2 b) {
    return vec2(max(a.x, b.x), min(a.y, b.y));
}

// The signed height of a point over the nearer end of a capsule's axis; 0 between the ends.
float height_in_cap(float z) {
    return z - clamp(z, -geom.size.z, geom.size.z);
}

vec2 intersect_solid(vec3 ray, out vec3 normal) {
    vec3 eye = geom.eye;
    vec3 size = geom.size;
    if (geom.shape == SPHERE || geom.shape == ELLIPSOID) {
        vec2 span = sphere(1, eye / size, ray / size);
        normal = (eye + span.x * ray) / size * (size.x / size);
        return span;
    }
    vec2 ends = slab(size.z, eye.z, ray.z);
    if (geom.shape == BOX) {
        vec2 x = slab(size.x, eye.x, ray.x), y = slab(size.y, eye.y, ray.y);
        vec3 axis = ends.x >= max(x.x, y.x) ? vec3(0, 0, 1) : y.x >= x.x ? vec3(0, 1, 0) : vec3(1, 0, 0);
        normal = -sign(ray) * axis;
        return overlap(overlap(x, y), ends);
    }
    vec2 tube = sphere(size.x, vec3(eye.xy, 0), vec3(ray.xy, 0));
    vec3 on_tube = eye + tube.x * ray;
    normal = vec3(on_tube.xy, 0);
    if (geom.shape == CYLINDER) {
        if (ends.x >= tube.x) normal = vec3(0, 0, -sign(ray.z));
        return overlap(tube, ends);
    }
    // A ray that enters the infinite cylinder beyond an end can enter the capsule only by that end's cap.
    if (abs(on_tube.z) <= size.z) return tube;
    vec3 from_end = eye - vec3(0, 0, sign(on_tube.z) * size.z);
    vec2 cap = sphere(size.x, from_end, ray);
    normal = from_end + cap.x * ray;
    return cap;
}

// MuJoCo textures a unit shape, and scales that to the primitive.
vec3 on_unit_shape(vec3 point) {
#ifdef DRAWS_PLANE
    return point;
#else
    float in_cap = geom.shape == CAPSULE ? height_in_cap(point.z) : 0;
    return vec3(point.xy, point.z - in_cap) / geom.size + vec3(0, 0, in_cap / geom.size.x);
#endif
}

vec2 primitive_uv(vec3 point, vec3 normal) {
    vec3 unit = on_unit_shape(point);
    vec3 across = 0.5 + 0.5 * unit;
    if (geom.shape == BOX) {
        return vec2(normal.x != 0 ? across.y : across.x, 1 - (normal.z != 0 ? across.y : across.z));
    }
    if (geom.shape == CYLINDER && normal.z != 0) return across.xy;
    float longitude = fract(atan(unit.y, unit.x) / (2 * PI));
    float height = geom.shape == CAPSULE ? height_in_cap(point.z) / geom.size.x : unit.z;
    if (geom.shape == CYLINDER || geom.shape == CAPSULE && height == 0) return vec2(longitude, 1 - across.z);
    float from_pole = atan(length(unit.xy), height) / PI;
    return vec2(longitude, geom.shape == CAPSULE ? 2 * from_pole - float(height < 0) : from_pole);
}

// Finite differences over a fraction of a pixel, taken modulo 1 so that a seam is no jump.
mat3x2 primitive_uv_with_derivatives(vec3 ray, Hit hit) {
    const float STEP_PX = 1.0 / 16;
    mat2x3 steps = ray_differentials(ray, hit.depth, hit.normal) * STEP_PX;
    vec2 uv = primitive_uv(hit.point, hit.normal);
    vec2 right = primitive_uv(hit.point + steps[0], hit.normal) - uv;
    vec2 below = primitive_uv(hit.point + steps[1], hit.normal) - uv;
    return mat3x2(uv, (right - round(right)) / STEP_PX, (below - round(below)) / STEP_PX);
}

bool intersect(vec3 ray, out Hit hit) {
    hit.uv = mat3x2(0);
#ifdef DRAWS_PLANE
    hit.depth = -geom.eye.z / ray.z;
    hit.point = geom.eye + hit.depth * ray;
    hit.normal = vec3(0, 0, 1);
    return ray.z != 0 && all(lessThanEqual(abs(hit.point.xy), geom.size.xy));
#else
    vec2 span = intersect_solid(ray, hit.normal);
    hit.depth = span.x;
    hit.point = geom.eye + hit.depth * ray;
    if (geom.mapping != UNTEXTURED) hit.uv = primitive_uv_with_derivatives(ray, hit);
    return span.x <= span.y;
#endif
}
