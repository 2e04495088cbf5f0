// ReLU and its backward pass. They ride in the epilogue of the kernel that makes their operand.
//   y = max(x, 0)
//   dx = [y > 0] · dy, where the forward pass has kept [y > 0] as one bit

// max(x, 0) would hide a NaN, and fast math turns a comparison with 0 into it. As signed integers, the numbers from
// −0 to −∞ come before everything else.
fn relu(x: f32) -> f32 { return select(x, 0.0, bitcast<i32>(x) <= bitcast<i32>(0xff800000u | hidden_zero)); }

fn gate(open: f32, dy: f32) -> f32 { return select(dy, 0.0, open == 0.0); }
