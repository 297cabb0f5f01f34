// Finds where a pixel's ray meets a mesh's triangle.

#ifdef FOR_SAMPLES
sample
#endif
in vec3 corner_point;
in vec3 corner_normal;
in vec2 corner_uv;

// The rasterizer rounds corners to its grid, which on a grazing floor moves depth by whole percent. The point
// that it interpolates still lies in the triangle's true plane, so the ray is met with that plane.
bool meet(vec3 ray, out Hit hit) {
    hit.point = corner_point;
    hit.face_normal = cross(dFdx(corner_point), dFdy(corner_point));
    hit.normal = corner_normal;
    hit.uv = mat3x2(corner_uv, dFdx(corner_uv), dFdy(corner_uv));
    vec3 offset = corner_point - geom.eye;
    float rough = dot(offset, ray) / dot(ray, ray);
    float correction = dot(offset - rough * ray, hit.face_normal) / dot(ray, hit.face_normal);
    hit.depth = abs(correction) <= geom.slack_m ? rough + correction : rough;
    return true;
}

// The point whose direction looks up a cube texture.
vec3 on_unit_shape(vec3 point) {
    return point;
}
