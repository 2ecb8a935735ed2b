# Sourced by ./dev: installs libraries and tools by one of two routes, and puts them on PATH.

die() {
  echo "dev: $*" >&2
  exit 1
}

environments=${XDG_DATA_HOME:-$HOME/.local/share}/spool
conda=$(command -v micromamba || command -v mamba || command -v conda || true)
route=${SPOOL_ROUTE:-$([[ -n $conda ]] && echo conda || echo apt)}
case $route in
  conda) [[ -n $conda ]] || die "the conda route needs micromamba, mamba or conda on PATH" ;;
  apt) conda="" ;;
  *) die "SPOOL_ROUTE must be conda or apt, not \"$route\"" ;;
esac

apt_libraries=(g++ cmake ninja-build ccache libhwy-dev libopenblas-openmp-dev libonnx-dev libprotobuf-dev libfmt-dev
  libcli11-dev zlib1g-dev libdeflate-dev libpng-dev libjpeg-dev libtiff-dev libwebp-dev libgif-dev libutf8proc-dev
  nlohmann-json3-dev libdlpack-dev libopenmpi-dev openmpi-bin libgtest-dev libzip-dev)
conda_cuda=(cuda-nvcc cuda-nvrtc-dev libcublas-dev libcudnn-dev nccl)

# Each set of tools has an environment of its own, since their protobufs and OpenMPs differ from Spool's.
declare -A conda_tools=(
  [test]="onnx=1.22 onnxruntime=*=*cpu* pytest=9 safetensors pillow tensorboard"
  [lint]="clang-tools=22 clang=22 ruff=0.16 mypy=2"
  [peer]="pytorch-cpu=2.14 numpy safetensors pillow"
  [vision_peer]="pytorch-cpu torchvision=0.28=cpu* numpy safetensors pillow"
  [jax]="jax jaxlib=*=cpu*"
  [exporters]="pytorch-cpu torchvision=0.28=cpu* transformers onnx onnxruntime=*=*cpu*"
  [sanitizer]="cuda-sanitizer-api"
  [docs]="doxygen"
)
declare -A pip_tools=(
  [test]="onnx==1.22.* onnxruntime==1.26.* pytest==9.* safetensors pillow tensorboard"
  [lint]="clang-format==22.* clang-tidy==22.* ruff==0.16.* mypy==2.*"
  [peer]="torch numpy safetensors pillow"
  [vision_peer]="torch torchvision numpy safetensors pillow"
  [jax]="jax"
  [exporters]="torch torchvision transformers onnx onnxruntime"
  [onnx_peer]="onnxruntime"
)

apt_install() {
  command -v apt-get >/dev/null || die "needs apt, or one of micromamba, mamba and conda, to install: $*"
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0
  [[ $EUID == 0 ]] || as_root=(sudo)
  echo "dev: installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

create_with_conda() { "$conda" create --yes --override-channels --channel conda-forge --prefix "$@"; }

create_with_pip() {
  apt_install python3-venv
  /usr/bin/python3 -m venv "$1"
  "$1/bin/pip" install --quiet "${@:2}"
}

# Prints the folder of an environment, after making it if need be. It is named after its packages, so a change to them
# gives a new one.
environment() {
  local name=$1 create=$2
  shift 2
  local folder
  folder=$environments/$name-$(cksum <<<"$create $*" | cut -d' ' -f1)
  if [[ ! -f $folder/.complete ]]; then
    echo "dev: creating $folder with: $*" >&2
    rm -rf "$folder"
    mkdir -p "$environments"
    "$create" "$folder" "$@" >&2
    touch "$folder/.complete"
  fi
  echo "$folder"
}

# Whether there is a driver for a GPU, but not the toolkit and cuDNN to build for it.
lacks_cuda_toolkit() {
  [[ -e /dev/nvidiactl ]] || return 1
  local toolkit=${CUDA_HOME:-/usr/local/cuda}
  [[ ! -x $toolkit/bin/nvcc || -z $(find "$toolkit/include/" /usr/include -maxdepth 2 -name cudnn_graph.h) ]]
}

# Sets library_prefix.
use_libraries() {
  library_prefix=""
  if [[ $route == apt ]]; then
    apt_install "${apt_libraries[@]}"
    return
  fi
  command -v c++ >/dev/null || apt_install g++
  local packages
  mapfile -t packages < <(sed -n '/^dependencies:/,$s/^  - //p' "$root/environment.yml")
  if lacks_cuda_toolkit; then packages+=("${conda_cuda[@]}"); fi
  library_prefix=$(environment build create_with_conda "${packages[@]}")
  PATH=$library_prefix/bin:$PATH
}

# Lets mpirun start as root, as in a container, and start more ranks than there are cores. It would also bind each of
# two ranks to one core; Spool divides the cores by itself.
use_mpi_settings() {
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  export PRTE_MCA_rmaps_default_mapping_policy=${PRTE_MCA_rmaps_default_mapping_policy:-:oversubscribe}
  export OMPI_MCA_rmaps_base_oversubscribe=1
  export OMPI_MCA_hwloc_base_binding_policy=${OMPI_MCA_hwloc_base_binding_policy:-none}
}

# Takes the name of a set of tools.
use_tools() {
  local create=create_with_conda list=${conda_tools[$1]:-} packages folder
  if [[ $route == apt ]]; then create=create_with_pip list=${pip_tools[$1]}; fi
  read -ra packages <<<"$list"
  folder=$(environment "$1" "$create" "${packages[@]}")
  PATH=$folder/bin:$PATH
}
