//! The algorithms: slices in, answers out, no DataFusion.

pub mod attempt;
pub mod attribution;
pub mod bitmap;
pub mod calendar;
pub mod cohort;
pub mod event;
pub mod funnel;
pub mod path;
pub mod pattern;
pub mod session;

/// Looks `name` up among `choices`, ignoring letter case. The error lists the choices.
pub fn choose<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let name = name.trim();
    let found = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(name));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(choice, _)| choice).collect();
        format!("'{name}' is not one of {}", names.join(", "))
    })
}
