//! Variants in place of engines, and comparisons that say what differs.

use crate::support::{Project, TRANSCRIBE};

const EMBED: &str = "[[embed]]\ninputs = ['first text']\n";

fn with_variants(variants: &str, case: &str) -> Project {
    let project = Project::new();
    project.settings(&format!("[variants.production]\n{variants}")).case("a", case);
    project
}

#[test]
fn a_flag_change_is_compared_in_one_command_which_says_what_differs() {
    let variant = "[variants.cls]\nset_args = '--pooler_config=CLS --no-enforce-eager'\nremove_args = '-tp'\n\
                   env = { MODE = 'b', MY_TOKEN = 'hunter2hunter2' }";
    let case = format!(
        "args = '--pooler-config MEAN --enforce-eager --tensor-parallel-size 1 --seed 3'\n{EMBED}"
    );
    let project = with_variants(variant, &case);
    let ran = project.warmcheck("compare production cls --out out").exits(1);
    ran.leads_with("NOT SAFE: cls is worse than production in 1 of 1 case: 1 of 1 vector moved")
        .says("differs: --pooler-config: MEAN -> CLS")
        .says("differs: --enforce-eager: on -> not set")
        .says("differs: --tensor-parallel-size: 1 -> not set")
        .says("differs: MODE: not set -> b")
        .never_says("--seed");
    assert!(project.files_in("out").iter().all(|(_, text)| !text.contains("hunter2")));
    project.warmcheck("compare production production").exits(0).says("differs: nothing");
    project
        .warmcheck("bisect production cls a --engines production")
        .exits(0)
        .leads_with("first bad build: cls");
    project.warmcheck("compare production cls-").exits(2).says("did you mean `cls`?");
}

#[test]
fn a_model_swap_names_both_models_and_their_word_errors() {
    let variant = "[variants.small]\nmodel = 'test/small'\nenv.STAND_IN_ANSWER = 'he was not an ill disposed young ma'";
    let project = with_variants(variant, TRANSCRIBE);
    let ran = project.warmcheck("compare production small --out out").exits(1);
    ran.leads_with("test/small is worse than test/model").says("austen-0880.wav: 0.0% -> 12.5%");
    assert!(project.read("out/summary.md").contains("| 0.0% | 12.5% |"));
    assert_eq!(project.result("a")["new"]["server"]["model"], "test/small");
}

#[test]
fn results_record_the_revision_that_the_hub_cache_holds() {
    let project = with_variants(
        "[variants.next]\nmodel = '../hub/snapshots/1111111111111111111111111111111111111111'",
        &format!("args = '--revision v2'\n{EMBED}"),
    );
    project.write(&format!("hub/snapshots/{}/config.json", "1".repeat(40)), "{}");
    project
        .warmcheck("compare production next")
        .exits(0)
        .says(&format!("revision: v2 -> {}", "1".repeat(40)));
}

#[test]
fn a_case_is_one_case_for_each_of_its_variants_and_one_can_drop_its_gpu() {
    let variants = "[variants.laptop]\ngpu = false\nset_args = '--dtype float32'";
    let project =
        with_variants(variants, "variants = ['production', 'laptop']\ngpu.models = ['H200']");
    project.case("b", "gpu.models = ['L40S', 'H200']\n[[when]]\ngpu = 'L40S'\nargs = '-tp 2'");
    project.run("").exits(0);
    project.expect("a[laptop]", "passed", "");
    project.expect("a[production]", "skipped", "H200");
    assert!(project.has("cases/snapshots/a[laptop]@cpu.snap.new"));
    project.run("b --exact --engine laptop").exits(0);
    project.expect("b", "passed", "");
    let table = "case           H200        L40S\n\
                 a[laptop]      on the CPU  on the CPU\n\
                 a[production]  1 GPU       -\n\
                 b              1 GPU       2 GPUs\n";
    assert_eq!(project.warmcheck("list --by-gpu").exits(0).stdout, table);
}

#[test]
fn a_variant_that_would_change_nothing_or_the_wrong_thing_is_refused() {
    for (variant, case, complaint) in [
        (
            "[variants.v]\nremove_args = '--enforce-eagre'",
            "args = '--enforce-eager'",
            "which no case has",
        ),
        ("[variants.v]\nset_args = '--port 1'", "", "chooses --port"),
        ("[variants.v]\nset_args = 'float32'", "", "does not begin with a flag"),
        ("[variants.v]\nargs = '--x'", "", "unknown key `args`"),
        ("[variants.v]\nengine = 'stand-it'", "", "did you mean `stand-in`?"),
        ("[variants.v]\n[variants.stand-in]", "", "an engine has the name"),
        ("[variants.v]\nset_args = '--x'", "engine.url = 'http://127.0.0.1:1'", "running already"),
        ("[variants.v]\nset_args = '--x'", "engine.command = 'serve {port}'", "would not reach"),
        ("[variants.v]", "variants = 'w'", "has no variant `w`"),
    ] {
        with_variants(variant, case).warmcheck("compare production v").exits(2).says(complaint);
    }
}

#[test]
fn a_stored_run_is_compared_with_an_engine_on_either_side() {
    let project = with_variants("[variants.cls]\nset_args = '--pooler-config CLS'", EMBED);
    project.warmcheck("run --out monday").exits(0);
    project.warmcheck("compare monday production").exits(1).leads_with("two names for one setup");
    project.warmcheck("compare monday cls").exits(1).leads_with("vector moved");
    project.warmcheck("compare cls monday").exits(1).says("CLS -> not set");
    project.warmcheck("compare monday cls --out monday").exits(2);
    assert_eq!(project.boots().len(), 4);
    std::fs::remove_file(project.path("monday/cases/a/answers.jsonl")).unwrap();
    project.warmcheck("compare monday cls").exits(2).says("answers.jsonl is missing");
    project.warmcheck("compare monday monday").exits(3).leads_with("NOT PROVEN");
}

#[test]
fn a_variants_key_is_trimmed_like_a_cases() {
    let project = Project::new();
    project.settings("[variants.locked]\nenv.VLLM_API_KEY = \"a-long-test-key\\n\"");
    project.case("a", TRANSCRIBE).run("--engine locked").exits(0);
}
