// Dense layers and products of matrices, forward and backward: the left operand of the product core.
//   forward:  y = x · W
//   backward: dx = dy · Wᵀ, the same product with the weights packed the other way round

alias Row = u32;

fn locate_a(batch: u32, m: u32) -> Row { return a_row(batch, m); }

// A[m, k .. k + 4], with zeros past the depth.
fn load_a(row: Row, k: u32) -> vec4f {
    {% if a_in_vectors %}
    return select(vec4f(), a(row + min(k, DEPTH - 4u)), k < DEPTH);
    {% else %}
    let ks = k + vec4u(0, 1, 2, 3);
    let at = row + min(ks, vec4u(DEPTH - 1u)) * A_STRIDE;
    return select(vec4f(), vec4f(a(at.x), a(at.y), a(at.z), a(at.w)), ks < vec4u(DEPTH));
    {% endif %}
}
