// ReLU and its backward pass. They ride in the epilogue of the kernel that makes their operand.
//   y = max(x, 0)
//   dx = [y > 0] · dy, where the forward pass has kept [y > 0] as one bit

// Not max(x, 0), which would hide a NaN.
fn relu(x: f32) -> f32 { return select(x, 0.0, x <= 0.0); }

fn gate(open: f32, dy: f32) -> f32 { return select(0.0, dy, open != 0.0); }
