//! Containers that are started with `docker run`.

use super::imported;

#[test]
fn containers_started_by_hand() {
    let table = [
        (
            "sudo docker run -itd --runtime nvidia --gpus all -u $(id -u) -p8000:8000 -eA=1 -e B -e UNSET \
             -v $NOWHERE:/root/.cache/huggingface -v ./w:/w:ro,Z vllm/vllm-openai:v1 --model /w",
            "model: /w, env: A=1|B=b, image: vllm/vllm-openai:v1, mounts: /in/w:/w:ro, gpus: 1",
        ),
        (
            "podman run --device nvidia.com/gpu=0 --device=nvidia.com/gpu=1 --env-file e \
             --mount type=bind,src=/in,dst=/c,readonly nvcr.io/nvidia/vllm:1 vllm serve --config /c/c.yaml",
            "model: o/m, env: C=c, image: nvcr.io/nvidia/vllm:1, mounts: /in:/c:ro, gpus: 2",
        ),
        (
            "docker run vllm/vllm-openai-cpu:v1 o/m",
            "model: o/m, image: vllm/vllm-openai-cpu:v1, gpus: 0",
        ),
        (
            "docker run --gpus 2 --entrypoint sh vllm/vllm-openai:v1 -ec 'apt-get update && apt-get -y install ffmpeg \
             && uv pip install --system \"vllm[audio]==1\" soxr && pip install -e /p && export A=1 && exec vllm serve o/m'",
            "model: o/m, env: A=1, image: vllm/vllm-openai:v1, extras: audio, install: soxr, apt: ffmpeg, setup: pip install -e /p, gpus: 2",
        ),
        (
            "docker run nvidia/cuda:13 bash -c 'pip install vllm --extra-index-url https://i.test && vllm serve o/m'",
            "model: o/m, image: nvidia/cuda:13, wheel: vllm, index: https://i.test, gpus: 1",
        ),
        (
            "docker run --gpus '\"device=0,1,2\"' -w /p --entrypoint python3 vllm/vllm-openai:v1 boot.py --port=7",
            "image: vllm/vllm-openai:v1, workdir: /p, command: python3 boot.py --port={port}, gpus: 3",
        ),
        (
            "D=\"$(cd -- \"$(dirname \"${BASH_SOURCE[0]}\")\" &>/dev/null && pwd)\"; cd /x; cd $(dirname $0)/a\n\
             docker run -v $D/../w:/w -v `pwd`:/p vllm/vllm-openai:v1 /w",
            "model: /w, image: vllm/vllm-openai:v1, mounts: /w:/w /in/a:/p, gpus: 1",
        ),
        (
            "docker run --entrypoint /start.sh vllm/vllm-openai:v1",
            "image: vllm/vllm-openai:v1, command: env PORT={port} /start.sh, gpus: 1",
        ),
    ];
    for (input, expected) in table {
        let given = [("B", "b"), ("/in/e", "C=c"), ("/in/c.yaml", "model: o/m")];
        assert_eq!(imported(input, &given), [expected]);
    }
}

#[test]
fn docker_runs_env_file_is_literal_and_a_captured_container_still_counts() {
    let given = [("/in/e", "# A=0\nA=\"x y\" #1\n\nB\nUNSET\n"), ("B", "2")];
    for program in ["docker", "nvidia-docker"] {
        let script = format!("ID=$({program} run -d --gpus 1 --env-file e vllm/vllm-openai:v1 m)");
        let case = imported(&script, &given).remove(0);
        assert!(case.contains("env: A=\"x y\" #1|B=2, "), "{case}");
    }
}
