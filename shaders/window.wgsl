// The geometry that pooling and folding share. Pairs are (row, column).
// Tap t at output position o reads input position o·STRIDE + t·DILATION − BEFORE.

struct Pixel { picture: u32, at: vec2u, channel: u32 }

fn locate(i: u32, size: vec2u) -> Pixel {
    let pixel = i / CHANNELS;
    return Pixel(pixel / size.y / size.x, vec2u(pixel / size.y % size.x, pixel % size.y), i % CHANNELS);
}

fn pixel_index(picture: u32, at: vec2u, size: vec2u) -> u32 { return (picture * size.x + at.x) * size.y + at.y; }

// The output positions whose windows cover input position `at` are those from `first_reader` to before `end_reader`.
fn first_reader(at: vec2u) -> vec2u {
    let reach = (SIZE - 1u) * DILATION;
    return (max(at + BEFORE, reach) - reach + STRIDE - 1u) / STRIDE;
}

fn end_reader(at: vec2u) -> vec2u { return min((at + BEFORE) / STRIDE + 1u, OUTPUT); }

// The tap with which `reader` reads `at`, or NO_TAP if `at` falls between dilated taps.
const NO_TAP = 0xffffffffu;
fn tap_between(reader: vec2u, at: vec2u) -> u32 {
    let distance = at + BEFORE - reader * STRIDE;
    let tap = distance / DILATION;
    return select(NO_TAP, tap.x * SIZE.y + tap.y, all(tap * DILATION == distance));
}
