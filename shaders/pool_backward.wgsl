// The backward pass of max pooling: a window hands its gradient to the tap that won.

fn share(reader: u32, tap: u32, channel: u32) -> Value {
    let at = reader * CHANNELS + channel;
    return select(Value(0.0), input(at), winner(at) == Value(f32(tap)));
}

{% include "window_backward.wgsl" %}
