//! What a server gets in its Pod, and the commands that boot more than one.

use serde_json::json;

use crate::cluster::Site;
use crate::support::{Project, Ran, TRANSCRIBE, eventually, wheel};

#[test]
fn a_pod_matches_the_snapshot_of_a_process_and_its_speed_names_the_port_forward() {
    let load = "[[load]]\nconcurrency = 4\nrequests = 24\ninput_tokens = 16\noutput_tokens = 8\n";
    let case = format!(
        "{TRANSCRIBE}{}{load}",
        TRANSCRIBE.replace("transcribe", "realtime").replace("language = 'en'", "")
    );
    let outside = Project::new();
    outside.case("a", &case).run("").exits(0);

    let site = Site::new();
    site.case("a", &case)
        .write("cases/snapshots/a@cpu.snap", outside.read("cases/snapshots/a@cpu.snap.new"));
    site.run("--kubernetes --locked").exits(0).says("measured through a port-forward");
    let result = site.expect("a", "passed", "warm-up matches its snapshot");
    assert!(
        result["checks"][2]["load"][0]["peak_memory_bytes"].as_u64() > Some(1 << 20),
        "{result:#}"
    );
    assert_eq!(site.events()[0]["env"]["VLLM_NO_USAGE_STATS"], "1");
}

#[test]
fn secrets_reach_the_server_but_neither_a_pods_spec_nor_any_output() {
    let secrets = [
        "hub-t0ken-of-the-machine",
        "k3y-in-a-flag",
        "pa55-in-a-url",
        "t0ken-in-the-template",
        "pa55-in-setup",
    ];
    let mut site = Site::new();
    site.env("HF_TOKEN", secrets[0]);
    site.template(|container| {
        container["env"]
            .as_array_mut()
            .unwrap()
            .push(json!({ "name": "VLLM_SITE_TOKEN", "value": secrets[3] }));
    });
    let go = site.shared.join("go");
    let setup = format!(
        "until [ -e {} ]; do sleep 0.1; done # https://me:{}@example.invalid",
        go.display(),
        secrets[4]
    );
    site.case(
        "a",
        format!(
            "args = ['--api-key', '{}', '--chat-template', '$(HOME) $$$$']\n\
             env.VLLM_MIRROR = 'https://me:{}@example.invalid'\n\
             engine = {{ from = 'stand-in', setup = ['{setup}'] }}\n{TRANSCRIBE}",
            secrets[1], secrets[2]
        ),
    );
    let run = site.start("run --kubernetes --out out");
    let pod = eventually("the Pod", || site.pods().pop());
    std::fs::write(go, "").unwrap();
    let ran = run.wait().exits(0);

    assert!(pod["spec"]["activeDeadlineSeconds"].as_u64() > Some(1800));
    let server = site.events()[0].to_string();
    for secret in secrets {
        assert!(!pod.to_string().contains(secret) && !ran.text().contains(secret), "{secret}");
        for (path, text) in site.files_in("out") {
            assert!(!text.contains(secret), "{secret} is in {}", path.display());
        }
        assert!(server.contains(secret) || secret == secrets[4], "{secret} is not in {server}");
    }
    assert!(server.contains("$(HOME) $$"), "{server}");
    assert_eq!(site.objects(), "");
}

#[test]
fn a_silent_download_in_the_pod_is_no_stall() {
    let site = Site::new();
    let download = r#"blobs=/tmp/hub/models--test--model/blobs; mkdir -p $blobs
        for _ in $(seq 16); do echo weights >> $blobs/a; sleep 0.5; done; exec "$@""#;
    site.case("a", site.launcher(download) + "env.HF_HOME = '/tmp'\ntimeouts.stall = '4s'");
    site.run("--kubernetes").exits(0);
}

#[test]
fn reproduce_sh_repeats_a_case_with_kubectl() {
    let mut site = Site::new();
    site.case("a", format!("args = '--api-key k3y-of-the-test'\n{TRANSCRIBE}"));
    site.run("--kubernetes").exits(0);
    site.env("API_KEY", "another-k3y");
    let repeated = site.program("bash").arg("out/cases/a/reproduce.sh").output().unwrap();
    Ran::from(repeated).exits(0).says("disposed young man");
    assert_eq!(site.objects(), "");
}

#[test]
fn packages_are_installed_as_the_pod_starts_and_when_knows_the_version() {
    let site = Site::new();
    wheel::pack(&site.shared, "0.9.1");
    let wheels =
        std::fs::read_dir("/usr/share/python-wheels").expect("this needs Debian's python3-venv");
    let mut wheels = wheels.map(|entry| entry.unwrap().path().display().to_string());
    let pip = wheels.find(|path| path.contains("/pip-")).unwrap();
    // The image's own folders are read-only, so pip gets another.
    site.case(
        "a",
        format!(
            "env = {{ PYTHONPATH = '/tmp/site:{pip}', PATH = '/tmp/site/bin:/usr/bin', PIP_TARGET = '/tmp/site', PIP_NO_INDEX = 1 }}\n\
             engine = {{ image = 'localhost/vllm:v0.14.1', wheel = '0.9.1', extras = ['audio'], index = [{:?}] }}\n\
             [[when]]\nvllm = '<0.10'\nargs = '--max-num-seqs 7'\n{TRANSCRIBE}",
            site.shared
        ),
    );
    site.run("--kubernetes").exits(0);
    let result = site.expect("a", "passed", "1 check");
    assert_eq!(result["engine"]["packages"]["vllm"], "0.9.1");
    assert!(site.events()[0]["argv"].to_string().contains("--max-num-seqs"));
    assert!(!site.read("out/cases/a/server.log").contains("Successfully installed"));
}

#[test]
fn an_image_whose_tag_has_no_version_is_asked_for_it() {
    let site = Site::new();
    std::fs::create_dir(site.shared.join("vllm-0.9.1.dist-info")).unwrap();
    site.case(
        "a",
        format!(
            "env.PYTHONPATH = {:?}\nengine = {{ from = 'stand-in', image = 'localhost/vllm:stable' }}\n\
             [[when]]\nvllm = '<0.10'\nargs = '--max-num-seqs 7'",
            site.shared
        ),
    );
    site.run("--kubernetes").exits(0);
    assert!(site.events()[0]["argv"].to_string().contains("--max-num-seqs"));
    assert_eq!(site.objects(), "");
}

#[test]
fn compare_and_bisect_keep_every_boot_on_the_node_of_the_first() {
    let site = Site::new();
    let breaks = "[[when]]\nvllm = '>=0.15'\nenv.STAND_IN_ANSWER = 'no'\n";
    site.case("a", format!("env.STAND_IN_BOOT_SECONDS = 1\n[gpu]\n{breaks}{TRANSCRIBE}"));
    let _turn = crate::gpus::turn();
    let compare = site.start("compare 0.14.1 0.15.0 --kubernetes --out out");
    let is_new =
        |pod: &serde_json::Value| pod["spec"]["containers"][0]["image"] == "localhost/vllm:v0.15.0";
    let new = eventually("NEW's Pod", || site.pods().into_iter().find(is_new));
    compare.wait().exits(1).leads_with("NOT SAFE");

    let required =
        &new["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let term = &required["nodeSelectorTerms"][0];
    assert_eq!(term["matchFields"][0]["values"], json!(["node1"]));
    assert_eq!(term["matchExpressions"][0]["values"], json!(["NVIDIA-H100-80GB-HBM3"]));
    assert_eq!(new["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"], "1");
    assert_eq!(site.events()[0]["env"]["VLLM_CACHE_ROOT"], "/warmcheck-compile/vllm");

    site.warmcheck("bisect 0.14.1 0.15.0 a --engines 0.14.1,0.15.0 --kubernetes")
        .exits(0)
        .says("first bad build: 0.15.0");
    assert_eq!(site.objects(), "");
}

#[test]
fn only_a_cold_run_gives_its_pod_an_empty_compile_cache() {
    let site = Site::new();
    site.case("a", "").run("--kubernetes").exits(0);
    let latest_cache = || site.events().last().unwrap()["env"]["VLLM_CACHE_ROOT"].clone();
    assert_eq!(latest_cache(), json!(null));
    site.run("--kubernetes --cold").exits(0);
    assert_eq!(latest_cache(), "/warmcheck-compile/vllm");
}

#[test]
fn a_user_without_a_name_gets_a_home_and_may_build_kernels_there_in_silence() {
    let site = Site::new();
    site.template(|container| {
        container["securityContext"] = json!({ "runAsUser": 1_000_680_000 });
        // That user cannot write the stand-in's record.
        container["env"] = json!([]);
    });
    let setup = "engine = { from = 'stand-in', setup = [\"python3 -c 'import getpass; getpass.getuser()'\"] }\n";
    site.case("a", setup.to_owned() + "env = { STAND_IN_FAULT = 'builds-kernel', STAND_IN_BOOT_SECONDS = 7 }\ntimeouts.stall = '4s'");
    site.run("--kubernetes").exits(0);
}

#[test]
fn a_client_certificate_of_version_1_is_accepted() {
    let mut site = Site::new();
    let administrator = std::env::var_os("KUBECONFIG").unwrap();
    site.settings(&format!("namespace = '{}'", site.namespace));
    site.env("KUBECONFIG", administrator).case("a", TRANSCRIBE).run("--kubernetes").exits(0);
}
