// Intersects a pixel's ray with the mesh's triangle that was rasterized there.

#ifdef FOR_SAMPLES
sample
#endif
in vec3 surface_point;
in vec3 vertex_color;
in vec3 vertex_normal;
in vec2 vertex_uv;

// The rasterizer snaps corners to its subpixel grid, which on a grazing floor moves depth by whole percent.
// The interpolated point still lies in the triangle's true plane, so the ray is intersected with that plane.
bool intersect(vec3 ray, out Hit hit) {
#ifdef FOR_SAMPLES
    // On llvmpipe, a point interpolated at a sample leaves the plane by enough to decide a tie.
    vec3 in_plane = interpolateAtOffset(surface_point, vec2(0));
#else
    vec3 in_plane = surface_point;
#endif
    hit.point = surface_point;
    hit.normal = cross(dFdx(in_plane), dFdy(in_plane));
    hit.uv = mat3x2(vertex_uv, dFdx(vertex_uv), dFdy(vertex_uv));
    float interpolated = dot(surface_point - geom.eye, ray) / dot(ray, ray);
    float correction = dot(in_plane - geom.eye - interpolated * ray, hit.normal) / dot(ray, hit.normal);
    hit.depth = abs(correction) <= geom.correction_max_m ? interpolated + correction : interpolated;
    return true;
}

// The point whose direction looks up a cube texture.
vec3 on_unit_shape(vec3 point) {
    return point;
}
