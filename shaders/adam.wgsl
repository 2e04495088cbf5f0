// Adam's update. With the clamp and the test for non-finite values, it is the epilogue of a step's last kernel.
//   m = m + (1 − β1)·(g − m)
//   v = v + (1 − β2)·(g² − v)
//   x = x − rate · m / (√v + ε)
// The bias corrections are folded into the rate and ε once a step.

fn moment(old: f32, latest: f32, rate: f32) -> f32 { return old + rate * (latest - old); }

// An element whose gradient has always been 0 stays put, even with ε = 0.
fn adam_direction(m: f32, v: f32, epsilon: f32) -> f32 { return select(m / (sqrt(v) + epsilon), 0.0, m == 0.0); }
