// One part of a concatenation: rows of PART elements go to column `first` of rows of ROW elements.
// Each part is a dispatch of its own, so that any number of them fits the bindings.

fn compute(i: u32) { finish(i / PART * ROW + {{ first }} + i % PART, part(i)); }

{% include "each.wgsl" %}
