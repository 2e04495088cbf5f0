//! Radii and bounds as they are typed, for `optimize` and `attack` alike.

use crate::Side;

/// A number or a fraction.
pub(super) fn radius(text: &str) -> Result<f64, &'static str> {
    let (above, below) = text.split_once('/').unwrap_or((text, "1"));
    match [above, below].map(|number| number.trim().parse::<f64>()) {
        [Ok(above), Ok(below)] if above >= 0.0 && below > 0.0 && (above / below).is_finite() => Ok(above / below),
        _ => Err("a radius is a number of 0 or more, such as 0.03 or 8/255"),
    }
}

/// `NAME=R`
pub(super) fn named_radius(text: &str) -> Result<(String, f32), &'static str> {
    let (name, size) = text.rsplit_once('=').ok_or("write the input's name and a radius, as in image=0.03")?;
    Ok((name.into(), radius(size)? as f32))
}

/// `[NAME=]LO:HI`, where each side is a number, an array's name or empty.
pub(super) fn bounds(text: &str) -> Result<(Option<String>, [Side; 2]), &'static str> {
    bounds_with(text, |number| Side::Number(number as f32))
}

fn bounds_with(text: &str, number: fn(f64) -> Side) -> Result<(Option<String>, [Side; 2]), &'static str> {
    let (name, sides) = text.rsplit_once('=').map_or((None, text), |(name, sides)| (Some(name.into()), sides));
    let &[low, high] = &sides.split(':').map(str::trim).collect::<Vec<_>>()[..] else {
        return Err("write two bounds with a colon between them, as in image=0:1");
    };
    let side = |text: &str, open: f32| match text {
        "" => Side::Number(open),
        _ => text.parse().map_or_else(|_| text.into(), number),
    };
    Ok((name, [side(low, f32::NEG_INFINITY), side(high, f32::INFINITY)]))
}

/// `NAME=LO:HI`
pub(super) fn named_bounds(text: &str) -> Result<(String, [Side; 2]), &'static str> {
    let (name, sides) = bounds_with(text, Side::Double)?;
    Ok((name.ok_or("write the input's name before its bounds, as in image=0:1")?, sides))
}
