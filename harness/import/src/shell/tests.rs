//! Scripts, judged by the words of the programs that they would start.

use super::Start;
use crate::placeholders::for_message;

/// Each step's words between bars, with `?` before one that may not run.
fn steps(script: &str) -> String {
    let trace =
        Start::default().script(script).unwrap_or_else(|error| panic!("{script}: {error:#}"));
    let mut lines = Vec::new();
    for step in trace.steps {
        let mark = if step.condition.is_some() { "?" } else { "" };
        lines.push(format!("{mark}{}", for_message(&step.words.join("|"))));
    }
    lines.join(" ; ")
}

fn check(table: &[(&str, &str)]) {
    let found = table.iter().map(|(script, expected)| (script, expected, steps(script)));
    let wrong: Vec<_> = found.filter(|(_, expected, found)| *expected != found).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn words_are_those_that_a_shell_would_pass() {
    check(&[
        (r#"a 'b "c' "d \"e\" \n" f\ g "" h#i # j"#, r#"a|b "c|d "e" \n|f g||h#i"#),
        ("a \\\n b \\  \n `# why` c", "a|b|c"),
        (r#"X='1 2'; E=; a $X "$X" $E "$@""#, "a|1|2|1 2"),
        ("A=(x 'y z'\n # no\n); A+=(w); a \"${A[@]}\" ${#A[@]} ${A[-1]}", "a|x|y z|w|3|w"),
        (r#"a "${1:-"b c"}" ${N:-'{"k":1}'} ${N:+--n $N}"#, r#"a|b c|{"k":1}"#),
        (
            "M=o/Big-1.5; a ${M##*/} ${M%/*} ${M,,} ${M//[.-]/_} ${M:2:3}",
            "a|Big-1.5|o|o/big-1.5|o/Big_1_5|Big",
        ),
        ("a >log 2>&1 </dev/null & b &>> log | c", "a ; b ; c"),
        (
            "G=0,1,2; a $(echo $G | tr ',' '\\n' | wc -l) $((2 * 1024)) $(basename /m/x/)",
            "a|3|2048|x",
        ),
        ("IFS=, read -ra G <<< '4,5'; a ${#G[@]} {1..2}", "a|2|1|2"),
        ("declare -A M=([s]=o/s [l]=o/l); a ${M[l]}", "a|o/l"),
        (
            "A=1; export B=2; bash -ec 'a ${A:-no} $B \"$@\"' sh x; eval \"b '$A $B'\"",
            "a|no|2|x ; b|1 2",
        ),
        ("sudo -u me timeout 1h srun -N 1 --gres gpu:1 -u env A=1 a <your key>", "a|$(...)"),
    ]);
}

#[test]
fn known_values_decide() {
    check(&[
        ("T=yes; if [[ $T == y* ]]; then a; elif b; then c; else d; fi", "a"),
        ("[ -n \"$UNSET\" ] && a; [ 2 -gt 1 ] || b; (( 1 < 2 )) && c", "c"),
        ("case big in small) a ;; b*|huge) b ;; *) c ;; esac", "b"),
        ("f() { local A=$1; shift; a $A \"$@\"; return; b; }; A=0; f 1 2; c $A", "a|1|2 ; c|0"),
        ("n() { echo \"o/$1\"; }; for m in x y; do a $(n $m); done", "a|o/x ; a|o/y"),
        (
            "set -- -n 3; while [ $# -gt 0 ]; do case $1 in -n) N=$2; shift 2;; esac; done; a $N",
            "a|3",
        ),
        ("while true; do a; break; done; exec b; c", "a ; b"),
        ("f() { a; }; (X=1; exit); b ${X:-0}", "b|0"),
    ]);
}

#[test]
fn what_an_undecided_condition_changes_is_unknown() {
    check(&[
        ("A=(x); B=1; if t; then A+=(y); B=1; fi; a \"${A[@]}\" $B", "t ; a|x|$(...)|1"),
        ("if t; then a; else b; fi; c || d", "t ; ?a ; ?b ; c ; ?d"),
        ("N=1; t && N=2; a $N", "t ; a|$(...)"),
        ("f() { t || return; N=2; }; N=1; f; a $N", "t ; a|$(...)"),
        ("N=1; until t; do N=$((N + 1)); done; a $N", "t ; t ; t ; a|$(...)"),
        ("a $(nvidia-smi -L | wc -l)", "a|$(...)"),
    ]);
}

#[test]
fn a_guard_does_not_end_the_script() {
    check(&[
        ("die() { echo no; exit 1; }; [ -n \"$M\" ] || die; a $M", "a|$M"),
        ("if [ $# -lt 1 ]; then exit 2; fi; if t; then a; else exit 1; fi", "t ; a"),
    ]);
}

#[test]
fn broken_text_is_refused() {
    for text in
        ["a 'b", "a \"b", "a ${B", "a $(b", "A=(b", "a ^\n b", "a `\n b `\n c", "if a; then b"]
    {
        assert!(Start::default().script(text).is_err(), "{text}");
    }
}
