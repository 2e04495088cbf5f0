// The geometry that pooling and folding share. Pairs are (row, column).
// Tap t at output position o reads input position o·STRIDE + t·DILATION − BEFORE.

struct Pixel { picture: u32, at: vec2u, channel: u32 }

fn locate(i: u32, size: vec2u) -> Pixel {
    let pixel = i / CHANNELS;
    return Pixel(pixel / size.y / size.x, vec2u(pixel / size.y % size.x, pixel % size.y), i % CHANNELS);
}

fn pixel_index(picture: u32, at: vec2u, size: vec2u) -> u32 { return (picture * size.x + at.x) * size.y + at.y; }
