//! Reads the names of modes and units.

/// Looks `name` up among `choices`, ignoring letter case. The error lists the choices.
pub fn choose<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let name = name.trim();
    let found = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(name));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(choice, _)| choice).collect();
        format!("'{name}' is not one of {}", names.join(", "))
    })
}

/// Reads a comma-separated list of names, each of which stands for some flags, and gives all those flags.
pub fn choose_flags(list: &str, choices: &[(&str, u16)]) -> Result<u16, String> {
    list.split(',').try_fold(0, |flags, name| Ok(flags | choose(name, choices)?))
}
