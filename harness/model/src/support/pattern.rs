//! Regular expressions that are part of the program.

/// Makes a regular expression that is compiled on first use.
#[macro_export]
macro_rules! pattern {
    ($source:expr $(,)?) => {
        std::sync::LazyLock::new(|| {
            regex::Regex::new($source).expect("a built-in pattern is valid")
        })
    };
}
