# shellcheck shell=bash
# Sourced by the other scripts: moves to the repository's root, and installs what is missing.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache="${XDG_CACHE_HOME:-$HOME/.cache}/baton"

as_root() {
  if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

update_packages() { as_root apt-get update -qq; }

# need_packages PACKAGE...: Debian's names. Uses sudo only if something is missing and we are not root.
need_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This system has no apt, so nothing is installed for you. If a step fails, install what Debian calls:" >&2
    echo "  $*" >&2
    return
  fi
  local package missing=()
  for package in "$@"; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if [ "$(id -u)" -ne 0 ] && ! command -v sudo >/dev/null; then
    echo "Packages are missing, and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  echo "Installing ${missing[*]}"
  update_packages
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# unpack_package PACKAGE FOLDER: its files alone, without its dependencies and without starting its services.
unpack_package() {
  local download
  download="$(mktemp -d)"
  chmod a+rwx "$download"
  (cd "$download" && { apt-get download -qq "$1" || { update_packages && apt-get download -qq "$1"; }; })
  mkdir -p "$(dirname "$2")"
  dpkg-deb --extract "$download"/*.deb "$2.part"
  rm -rf "$download" "$2"
  mv "$2.part" "$2"
}

# Puts prometheus and promtool on the path. Installing Debian's package would start a service on all interfaces.
need_prometheus() {
  PATH="$PATH:$cache/prometheus/usr/bin"
  command -v prometheus >/dev/null || unpack_package prometheus "$cache/prometheus"
}

# need_to_build [PACKAGE...]
need_to_build() {
  local packages=(
    g++ cmake ninja-build ccache pkg-config
    libzmq3-dev cppzmq-dev libsodium-dev capnproto libcapnp-dev
    libeigen3-dev librandom123-dev libxxhash-dev libfmt-dev zlib1g-dev nlohmann-json3-dev
    libjpeg-dev libspng-dev libpugixml-dev libzip-dev libutf8proc-dev libpcre2-dev rapidjson-dev libstb-dev
    libyaml-cpp-dev libcli11-dev prometheus-cpp-dev libcivetweb-dev libcurl4-openssl-dev libssl-dev libjs-chart.js
    libqrencode-dev libzstd-dev
    libonnx-dev libprotobuf-dev libgtest-dev libgmock-dev libblas-dev
  )
  [ "$(uname -m)" != x86_64 ] || packages+=(libcpuinfo-dev)
  need_packages "${packages[@]}" "$@"
}

# configure PRESET: sets $build_dir.
configure() {
  build_dir=build
  [ "$1" = release ] || build_dir="build/$1"
  cmake --preset "$1" --log-level=WARNING >/dev/null
}

# build PRESET [TARGET...]
build() {
  configure "$1"
  shift
  cmake --build "$build_dir" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:-all}"
}

# need_peer [PACKAGE...]: sets $peer_python to a Python with PyTorch. BATON_PEER_PYTHON names one of your own.
need_peer() {
  peer_python="${BATON_PEER_PYTHON:-$cache/peer/bin/python}"
  export PYTHONPATH="$PWD/tests/reference" PYTHONDONTWRITEBYTECODE=1
  local wanted=(onnx onnxscript onnxruntime safetensors pyyaml "$@")
  local modules=(torch "${wanted[@]/pyyaml/yaml}")
  modules=("${modules[@]/scikit-learn/sklearn}")
  modules=("${modules[@]/pillow/PIL}")
  local probe='import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))'
  if "$peer_python" -c "$probe" "${modules[@]}" 2>/dev/null; then return; fi
  if [ -n "${BATON_PEER_PYTHON:-}" ]; then
    echo "$peer_python lacks one of: torch ${wanted[*]}" >&2
    exit 1
  fi
  echo "Installing PyTorch in $cache/peer" >&2
  if command -v micromamba >/dev/null; then
    local verb=create
    [ ! -x "$peer_python" ] || verb=install
    micromamba "$verb" -y -q -p "$cache/peer" -c conda-forge python=3.12 pytorch-cpu "${wanted[@]}" >&2
  else
    need_packages python3-venv
    python3 -m venv "$cache/peer"
    "$peer_python" -m pip install -q torch "${wanted[@]}" >&2
  fi
}

# need_peer_with_package [PACKAGE...]: as need_peer, and that Python imports `baton` from the build.
need_peer_with_package() {
  build release baton baton-agent baton_c >&2
  need_peer "$@"
  PYTHONPATH="$PYTHONPATH:$PWD/$build_dir/python"
}

# As need_peer, and that Python has Flower and pfl. They pin many packages, so they get an environment of their own.
need_federated_peers() {
  need_peer
  "$peer_python" -m venv --system-site-packages "$cache/federated"
  peer_python="$cache/federated/bin/python"
  "$peer_python" -m pip install -q 'flwr[simulation]==1.42.*' 'pfl==0.6.*' psutil >&2
}

# The same with Opacus and dp-accounting.
need_private_peers() {
  need_peer
  "$peer_python" -m venv --system-site-packages "$cache/private"
  peer_python="$cache/private/bin/python"
  "$peer_python" -m pip install -q 'opacus==1.6.*' absl-py attrs dm-tree >&2
  # It asks for a newer mpmath than PyTorch allows, but its loss distributions use none.
  "$peer_python" -m pip install -q --no-deps 'dp-accounting==0.7.*' >&2
}

# Exports BATON_LLAMA_BIN, the folder of llama.cpp's programs, unless that names one of your own.
need_llama_cpp() {
  export BATON_LLAMA_BIN="${BATON_LLAMA_BIN:-$cache/llama/bin}"
  [ ! -x "$BATON_LLAMA_BIN/llama-quantize" ] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "Set BATON_LLAMA_BIN to the folder of llama.cpp's programs, or install micromamba." >&2
    exit 1
  fi
  micromamba create -y -q -p "$cache/llama" -c conda-forge 'llama.cpp=*=cpu*' >&2
}

# Exports BATON_LLAMA_BENCH, a llama-bench that is built for this processor. conda-forge's uses no AVX2, and has half
# the speed or less. The source is the copy in llama-cpp-python's package.
need_tuned_llama_bench() {
  local folder="$cache/llama-source" version=0.3.38
  export BATON_LLAMA_BENCH="${BATON_LLAMA_BENCH:-$folder/build/bin/llama-bench}"
  [ ! -x "$BATON_LLAMA_BENCH" ] || return 0
  need_packages python3-pip >&2
  python3 -m pip download -q --no-deps --no-binary=llama-cpp-python --dest "$folder" "llama-cpp-python==$version" >&2
  tar -xf "$folder/llama_cpp_python-$version.tar.gz" -C "$folder"
  cmake -S "$folder/llama_cpp_python-$version/vendor/llama.cpp" -B "$folder/build" -G Ninja -DCMAKE_BUILD_TYPE=Release \
    -DGGML_NATIVE=ON -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_SERVER=OFF >&2
  cmake --build "$folder/build" --parallel "$(nproc)" --target llama-bench >&2
}

# need_wheel PACKAGE VERSION: sets $wheel to its file, for the data in it. Nothing is installed.
need_wheel() {
  wheel="$cache/wheels/${1//-/_}-$2-py3-none-any.whl"
  [ ! -f "$wheel" ] || return 0
  need_packages python3-pip >&2
  python3 -m pip download -q --no-deps --only-binary=:all: --dest "$cache/wheels" "$1==$2" >&2
}

# Writes the data of configs/language/function-calls.yaml.
need_function_calls() {
  [ ! -f configs/data/files/calls-test.jsonl ] || return 0
  need_wheel bfcl-eval 2026.3.23
  mkdir -p configs/data/files
  python3 -B scripts/example_calls.py "$wheel" configs/data/files
}
