// A sparse linear map along one axis: gathering, padding, resizing, average pooling, and their backward passes.
//   y[o, p, i] = Σ weight · x[o, source, i] over the (source, weight) pairs of position p
// The table holds POSITIONS + 1 offsets, and then the pairs.

fn compute(i: u32) {
    let position = i / INNER % POSITIONS;
    let first = i / INNER / POSITIONS * SOURCES * INNER + i % INNER;
    let end = table(position + 1u);
    var sum = Value(0.0);
    for (var pair = table(position); pair < end; pair += 2u) {
        sum += bitcast<f32>(table(pair + 1u)) * input(first + table(pair) * INNER);
    }
    finish(i, sum);
}

{% include "each.wgsl" %}
