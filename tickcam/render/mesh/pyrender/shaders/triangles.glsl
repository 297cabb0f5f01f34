// Finds where a pixel's ray meets a mesh's triangle.

#ifdef FOR_SAMPLES
sample
#endif
in vec3 corner_point;
in vec3 corner_color;
in vec2 corner_uv;

// The rasterizer rounds corners to its grid, which on a grazing floor moves depth by whole percent. The point
// that it interpolates still lies in the triangle's true plane, so the ray is met with that plane.
bool meet(vec3 ray, out Hit hit) {
#ifdef FOR_SAMPLES
    // On llvmpipe, a point interpolated at a sample leaves the plane by enough to decide a tie.
    vec3 in_plane = interpolateAtOffset(corner_point, vec2(0));
#else
    vec3 in_plane = corner_point;
#endif
    hit.point = corner_point;
    hit.normal = cross(dFdx(in_plane), dFdy(in_plane));
    hit.uv = mat3x2(corner_uv, dFdx(corner_uv), dFdy(corner_uv));
    float rough = dot(corner_point - geom.eye, ray) / dot(ray, ray);
    float correction = dot(in_plane - geom.eye - rough * ray, hit.normal) / dot(ray, hit.normal);
    hit.depth = abs(correction) <= geom.slack_m ? rough + correction : rough;
    return true;
}

// The point whose direction looks up a cube texture.
vec3 on_unit_shape(vec3 point) {
    return point;
}
