#!/usr/bin/env bash
# Runs COMMAND beside a real one-node Kubernetes, and removes the cluster afterwards.
# Usage: ci/kubernetes/cluster.sh COMMAND...    (as root, with Docker, micromamba, cc and openssl)
#
# The node is a Docker container without a network. COMMAND sees this machine's files and that
# container's network, so it can reach no other cluster. KUBECONFIG is an administrator's, and
# WARMCHECK_TEST_CLUSTER names a folder that the node sees too.
#
# The node claims one H100, which only the scheduler believes. The image localhost/vllm, with the tags
# v0.14.1, v0.15.0 and stable, holds no program, so a Pod mounts this machine's /usr. The node also
# sees this repository, and the folders in NODE_FOLDERS (separated by colons), read-only.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
programs=${XDG_CACHE_HOME:-$HOME/.cache}/warmcheck-ci/kubernetes/programs
export PATH=$PATH:$programs/bin:/usr/sbin
unset KUBERNETES_SERVICE_HOST

fail() {
  echo "error: $*" >&2
  exit 1
}

(($# >= 1)) || fail "usage: $0 COMMAND..."
((EUID == 0)) || fail "a node needs root"
for program in cc containerd ctr docker ip nsenter openssl runc; do
  command -v "$program" > /dev/null || fail "$program is missing; install Docker, gcc, iproute2 and openssl"
done
if ! [[ -x $programs/bin/kubelet ]]; then
  command -v micromamba > /dev/null || fail "micromamba is missing; it installs Kubernetes from conda-forge"
  micromamba create --quiet --yes --prefix "$programs" --channel conda-forge \
    kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 cni-plugins=1.3.0
fi

# containerd needs a real disk, which /tmp may not be.
state=$(mktemp --directory "$(dirname "$programs")/cluster.XXXXXX")
name=warmcheck-test-node-$$
remove() {
  docker rm --force "$name" > /dev/null 2>&1 || true
  docker rmi "$name" > /dev/null 2>&1 || true
  rm -rf --one-file-system "$state"
}
trap remove EXIT
trap 'exit 130' INT TERM

# Packs the folder $1 as the image archive $1.tar, with the JSON list $2 as its names.
pack_image() {
  local parts=$1.parts digest
  mkdir "$parts"
  tar --directory "$1" --create --file "$parts/layer.tar" .
  digest=$(sha256sum "$parts/layer.tar" | cut --delimiter ' ' --fields 1)
  cat > "$parts/config.json" << JSON
{
  "os": "linux",
  "architecture": "$(dpkg --print-architecture)",
  "config": { "Entrypoint": ["/pause"], "Env": ["PATH=/usr/bin"] },
  "rootfs": { "type": "layers", "diff_ids": ["sha256:$digest"] }
}
JSON
  echo "[{ \"RepoTags\": $2, \"Config\": \"config.json\", \"Layers\": [\"layer.tar\"] }]" > "$parts/manifest.json"
  tar --directory "$parts" --create --file "$1.tar" manifest.json config.json layer.tar
}

make_images() {
  local root=$state/empty folder
  mkdir -p "$root"/{etc,root,run,usr,var/lib,var/log} "$state/pause"
  mkdir --mode 1777 "$root/tmp"
  for folder in bin lib lib64 sbin; do ln -s "usr/$folder" "$root/$folder"; done
  ln -s ../run "$root/var/run"
  echo 'root:x:0:0::/root:/bin/sh' > "$root/etc/passwd"
  echo 'root:x:0:' > "$root/etc/group"
  openssl rand -hex 16 > "$root/etc/machine-id"
  pack_image "$root" '["localhost/vllm:v0.14.1", "localhost/vllm:v0.15.0", "localhost/vllm:stable"]'
  docker import "$root.parts/layer.tar" "$name" > /dev/null

  printf '#include <unistd.h>\nint main(void) { for (;;) pause(); }\n' | cc -static -x c -o "$state/pause/pause" -
  pack_image "$state/pause" '["localhost/pause:1"]'
}

make_keys() {
  local new_key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2)
  local signed=(-CA ca.crt -CAkey ca.key -addext "basicConstraints=CA:FALSE")
  openssl req -x509 "${new_key[@]}" -subj /CN=authority -keyout ca.key -out ca.crt
  openssl req -x509 "${new_key[@]}" "${signed[@]}" -subj /CN=api -addext subjectAltName=IP:127.0.0.1 \
    -keyout api.key -out api.crt
  # This makes a certificate of version 1, as many a hand-made user has.
  openssl req "${new_key[@]}" -subj /O=system:masters/CN=admin -keyout admin.key |
    openssl x509 -req -CA ca.crt -CAkey ca.key -days 2 -out admin.crt
  openssl genrsa -out accounts.key 2048
}

make_images
(cd "$state" && make_keys 2> keys.log) || fail "openssl failed: $(< "$state/keys.log")"
export KUBECONFIG=$state/admin.conf KUBECACHEDIR=$state/kubectl WARMCHECK_TEST_CLUSTER=$state
cat > "$KUBECONFIG" << YAML
apiVersion: v1
kind: Config
current-context: test
contexts:
  - { name: test, context: { cluster: test, user: admin } }
clusters:
  - { name: test, cluster: { server: "https://127.0.0.1:6443", certificate-authority: "$state/ca.crt" } }
users:
  - { name: admin, user: { client-certificate: "$state/admin.crt", client-key: "$state/admin.key" } }
YAML

IFS=: read -r -a folders <<< "${NODE_FOLDERS:-}"
mounts=(--volume "$state:$state")
for folder in /usr /etc/alternatives "$programs" "$(realpath "$here/../..")" "${folders[@]}"; do
  mounts+=(--volume "$folder:$folder:ro")
done
docker run --detach --name "$name" --hostname node1 --network none --cgroupns private \
  --cap-add NET_ADMIN --cap-add SYS_ADMIN --cap-add SYS_PTRACE --security-opt seccomp=unconfined \
  "${mounts[@]}" --workdir "$state" --env WARMCHECK_TEST_NODE=1 \
  "$name" bash "$here/node.sh" "$programs" > /dev/null

until [[ -e $state/ready ]]; do
  if [[ $(docker inspect --format '{{.State.Running}}' "$name") != true ]]; then
    docker logs "$name" >&2
    tail --lines 5 "$state"/*.log >&2
    fail "the node did not come up"
  fi
  sleep 0.5
done
echo "the cluster came up in $SECONDS s" >&2
nsenter --net --target "$(docker inspect --format '{{.State.Pid}}' "$name")" "$@"
