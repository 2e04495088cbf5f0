// One round of a stable merge sort of the positions in each row, by the input's elements.
// WAYS sorted runs of RUN positions become one. Each invocation takes one position, and its new place is the number
// of positions that go before it, which it finds by a binary search in each run.

// An integer in the order of the result, with the two zeros equal and NaN above all numbers.
fn rank(x: f32) -> u32 {
    let magnitude = magnitude_bits(x);
    let number = select(0x80000000u + magnitude, 0x80000000u - magnitude, bitcast<u32>(x) >= 0x80000000u);
    return {{ "~" if descending }}select(number, 0xffffffffu, is_nan(x));
}

// The position that the last round put at `place` of the row that starts at `row`.
fn position_at(row: u32, place: u32) -> u32 { return {{ "u32(positions(row + place))" if RUN > 1 else "place" }}; }

fn compute(i: u32) {
    let row = i / ROW * ROW;
    let first = i % ROW / (WAYS * RUN) * (WAYS * RUN);
    let own = position_at(row, i % ROW);
    let own_rank = rank(input(row + own));
    var place = first;
    for (var run = first; run < min(first + WAYS * RUN, ROW); run += RUN) {
        let len = min(RUN, ROW - run);
        var count = 0u;
        for (var stride = RUN; stride > 0u; stride >>= 1u) {
            let other = position_at(row, run + min(count + stride, len) - 1u);
            let other_rank = rank(input(row + other));
            let goes_before = other_rank < own_rank || (other_rank == own_rank && other < own);
            if count + stride <= len && goes_before { count += stride; }
        }
        place += count;
    }
    finish(row + place, f32(own));
}

{% include "each.wgsl" %}
