# Sourced by ./dev: puts Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research; MIT licence) in a folder.

# The checksums are those that the publisher lists.
declare -A fashion_mnist_md5=(
  [train-images-idx3-ubyte.gz]=8d4fb7e6c68d591d4c3dfef9ec88bf0d
  [train-labels-idx1-ubyte.gz]=25c81989df183df01b3e8a0aad5dffbe
  [t10k-images-idx3-ubyte.gz]=bef4ecab320f06d8554ea6380940ec79
  [t10k-labels-idx1-ubyte.gz]=bb300cfdad3c16e7a12a480ee83cd310
)
fashion_mnist_publisher=https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion
fashion_mnist_debian=usr/share/datasets/fashion-mnist

# Unpacking Debian's package, rather than installing it, needs no root. apt checks its signature.
fashion_mnist_from_debian() {
  if [[ -d /$fashion_mnist_debian ]]; then
    cp "/$fashion_mnist_debian"/*.gz .
    return
  fi
  command -v apt-get >/dev/null || return 1
  [[ $EUID != 0 ]] || apt-get update -qq
  apt-get download -qq -o APT::Sandbox::User=root dataset-fashion-mnist && dpkg-deb -x ./*.deb package &&
    mv "package/$fashion_mnist_debian"/*.gz . && rm -r package ./*.deb
}

fashion_mnist_from_publisher() {
  local file
  for file in "${!fashion_mnist_md5[@]}"; do
    curl --fail --silent --show-error --location --output "$file" "$fashion_mnist_publisher/$file" ||
      die "could not download $file; put Fashion-MNIST in a folder, and pass --data"
    md5sum --check --status <<<"${fashion_mnist_md5[$file]}  $file" || die "the download of $file has the wrong checksum"
  done
}

fetch_fashion_mnist() {
  [[ ! -d $1 ]] || return 0
  echo "dev: fetching Fashion-MNIST" >&2
  rm -rf "$1.partial"
  mkdir -p "$1.partial"
  (cd "$1.partial" && { fashion_mnist_from_debian || fashion_mnist_from_publisher; }) >&2 || exit 1
  mv "$1.partial" "$1"
}
