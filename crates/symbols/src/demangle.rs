//! Turning C++ and Rust symbols back into the names that their authors wrote.

use cpp_demangle::{DemangleOptions, Symbol};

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
    use super::demangle;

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
