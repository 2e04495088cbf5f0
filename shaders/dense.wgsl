// Dense layers and products of matrices, forward and backward: the left operand of the product core.
//   forward:  y = x · W
//   backward: dx = dy · Wᵀ, the same product with the weights packed the other way round

alias Row = u32;

fn locate_a(batch: u32, m: u32) -> Row { return a_row(batch, m); }

// A[m, k .. k + 4]
fn fetch_a(row: Row, k: u32) -> FetchedA {
    {% if a_in_vectors and whole_slabs %}
    return FetchedA(a(row + k), true);
    {% elif a_in_vectors %}
    return FetchedA(a(row + min(k, DEPTH - 4u)), k < DEPTH);
    {% else %}
    let ks = k + vec4u(0, 1, 2, 3);
    let at = row + {{ "ks" if whole_slabs else "min(ks, vec4u(DEPTH - 1u))" }} * A_STRIDE;
    return FetchedA(vec4(a(at.x), a(at.y), a(at.z), a(at.w)), {{ "vec4(true)" if whole_slabs else "ks < vec4u(DEPTH)" }});
    {% endif %}
}
