//! Turning C++ and Rust symbols back into the names that their authors wrote.

use cpp_demangle::{DemangleOptions, Symbol};
use heapprof_format::Profile;

/// The readable name of `symbol`, without parameters, hash, version or the suffix of a compiler's clone.
pub fn demangle(symbol: &str) -> String {
    let symbol = without_version(symbol);
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        let (short, long) = (format!("{rust:#}"), rust.to_string());
        // A C++ variable or a function without parameter types also parses as legacy Rust, but has no hash.
        if short != long || symbol.starts_with("_R") {
            return short;
        }
    }
    let symbol = without_clone_suffix(symbol);
    let options = DemangleOptions::new().no_params().no_return_type();
    demangle_cpp(symbol, &options).unwrap_or_else(|| symbol.to_owned())
}

/// The readable name of a C++ `symbol`, with its parameters. Returns `None` for any other symbol.
pub fn signature(symbol: &str) -> Option<String> {
    demangle_cpp(without_clone_suffix(without_version(symbol)), &DemangleOptions::new())
}

/// Demangles the names that another profiler left as they were, or did only half of.
pub fn demangle_leftovers(profile: &mut Profile) {
    for function in &mut profile.functions {
        if let Some(symbol) = mangle_rust_again(&function.name) {
            function.name =
                rustc_demangle::try_demangle(&symbol).map_or(function.name.clone(), |rust| format!("{rust:#}"));
        } else if is_mangled(&function.name) {
            function.name = demangle(&function.name);
        }
    }
}

pub(crate) fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// The symbol behind a legacy Rust name that was demangled as C++, which leaves the hash and escapes such as `$LT$`.
fn mangle_rust_again(name: &str) -> Option<String> {
    let name = without_clone_suffix(name);
    let is_hash = |digits: &str| digits.len() == 16 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    let has_hash = name.rsplit_once("::h").is_some_and(|(_, digits)| is_hash(digits));
    // Java's inner classes have dollar signs too, so one short escape is not enough.
    let has_escapes = name.contains("$u7b$") || name.contains("$LT$") && name.contains("$GT$");
    let parts = || name.split("::").map(|part| format!("{}{part}", part.len())).collect::<String>();
    (has_hash || has_escapes).then(|| format!("_ZN{}E", parts()))
}

fn demangle_cpp(symbol: &str, options: &DemangleOptions) -> Option<String> {
    // Without this prefix, a C function named `i` would be read as the type `int`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    Symbol::new(symbol).ok()?.demangle_with_options(options).ok()
}

fn without_version(symbol: &str) -> &str {
    symbol.split('@').next().filter(|name| !name.is_empty()).unwrap_or(symbol)
}

fn without_clone_suffix(symbol: &str) -> &str {
    const CLONES: [&str; 7] = [".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", ".localalias"];
    let end = CLONES.iter().filter_map(|suffix| symbol.find(suffix)).filter(|&at| at > 0).min();
    &symbol[..end.unwrap_or(symbol.len())]
}

#[cfg(test)]
mod tests {
    use heapprof_format::Function;

    use super::*;

    #[test]
    fn half_demangled_names_are_finished_and_others_are_kept() {
        for (left, expected) in [
            ("a::B$LT$T$GT$::c::_$u7b$$u7b$closure$u7d$$u7d$::h0123456789abcdef", "a::B<T>::c::{{closure}}"),
            ("_$LT$a..B$u20$as$u20$c..D$GT$::e::h0123456789abcdef.llvm.12", "<a::B as c::D>::e"),
            ("a::B$LT$T$C$U$GT$::c", "a::B<T,U>::c"),
            ("core::fmt::write::h0123456789abcdef", "core::fmt::write"),
            ("_RNvCs1234_7mycrate4main", "mycrate::main"),
            ("_ZN3app5Cache3addEPKcm", "app::Cache::add"),
            ("La/B$C$1;::lambda$run$0", "La/B$C$1;::lambda$run$0"),
            ("table::hash", "table::hash"),
            ("load.part.0", "load.part.0"),
        ] {
            let function = Function { name: left.into(), ..Function::default() };
            let mut profile = Profile { functions: vec![function], ..Profile::default() };
            demangle_leftovers(&mut profile);
            assert_eq!(profile.functions[0].name, expected);
        }
    }

    #[test]
    fn symbols_read_as_in_the_source() {
        for (symbol, name) in [
            ("_ZN3app5Cache3addEPKcm", "app::Cache::add"),
            ("_ZN3app5Cache3addEPKcm.cold", "app::Cache::add"),
            ("_Znam", "operator new[]"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_7mycrate4main", "mycrate::main"),
            ("load.constprop.0", "load"),
            ("fopen@@GLIBC_2.2.5", "fopen"),
            ("i", "i"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
