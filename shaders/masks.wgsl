// Writes masks a word at a time, with no atomics. Neighbouring invocations make the 32 bits of a word, WIDTH each, and
// each has such bits for as many words as the team has members. They swap, and each writes one of the words.

const WORD_TEAM = 32u / WIDTH;

{% if not lends_mask_memory %}
var<workgroup> mask_bits: array<array<array<u32, WORD_TEAM>, THREADS / WORD_TEAM>, MASKS>;

fn put_mask_bits(mask: u32, team: u32, member: u32, bits: u32) { mask_bits[mask][team][member] = bits; }
fn mask_bits_of(mask: u32, team: u32, member: u32) -> u32 { return mask_bits[mask][team][member]; }
{% endif %}

fn mask_of(value: Value) -> u32 {
    return {{ "dot(vec4u(value != vec4f()), vec4u(1, 2, 4, 8))" if WIDTH == 4 else "u32(value != 0.0)" }};
}

// `bits` has a component for each mask. The whole workgroup must make the call.
fn store_masks(thread: u32, bits: vec4u, word: u32, live: bool) {
    let team = thread / WORD_TEAM;
    let place = thread % WORD_TEAM;
    {% for mask in range(MASKS) %}
    put_mask_bits({{ mask }}u, team, place, bits[{{ mask }}]);
    {% endfor %}
    workgroupBarrier();
    {% for mask in range(MASKS) %}
    var word{{ mask }} = 0u;
    {% for member in range(32 // WIDTH) %}
    word{{ mask }} |= ((mask_bits_of({{ mask }}u, team, {{ member }}u) >> (place * WIDTH)) & {{ 15 if WIDTH == 4 else 1 }}u) << {{ member * WIDTH }}u;
    {% endfor %}
    if live { store_mask{{ mask }}(word, word{{ mask }}); }
    {% endfor %}
    workgroupBarrier();
}
